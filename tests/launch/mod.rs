//! Launching, containment, recording and native replay.

mod containment;
mod daemons;
mod native;
mod recording;
mod surroundings;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::support::{Run, compile, scratch};

const PAIR: &str = "command.1 stream 1 to command";
const CLIENT: &str = "client listener 1 to command";
const NOBODY: u32 = 65534;
/// The header of the harness's messages.
const HEADER_SIZE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Machine {
    AsItIs,
    /// The same as `AsItIs`, unless the tests run as root.
    OrdinaryUser,
    Docker,
    DockerWithoutLandlock,
}

const CONTAINING: [Machine; 3] = [Machine::AsItIs, Machine::OrdinaryUser, Machine::Docker];
const WITH_NAMESPACES: [Machine; 2] = [Machine::AsItIs, Machine::OrdinaryUser];

/// A user's folder on some machine, in which ipcsnap runs.
struct Desk {
    machine: Machine,
    folder: tempfile::TempDir,
    user: Option<u32>,
}

impl Desk {
    fn new(machine: Machine) -> Self {
        let folder = scratch();
        let is_root = std::os::unix::fs::MetadataExt::uid(&folder.path().metadata().unwrap()) == 0;
        let desk = Self { machine, folder, user: (is_root && machine == Machine::OrdinaryUser).then_some(NOBODY) };
        desk.give(desk.folder.path());
        desk
    }

    fn plain() -> Self {
        Self::new(Machine::AsItIs)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn give(&self, path: &Path) {
        std::os::unix::fs::chown(path, self.user, self.user).unwrap();
    }

    fn write(&self, name: &str, content: &str) -> PathBuf {
        std::fs::write(self.path(name), content).unwrap();
        self.give(&self.path(name));
        self.path(name)
    }

    /// The build may lie where another user cannot reach it.
    fn install(&self, program: &Path) -> PathBuf {
        let copy = self.folder.path().join(program.file_name().unwrap());
        if !copy.exists() && std::fs::hard_link(program, &copy).is_err() {
            // A file that this process has open for writing could not be run by a test that forks meanwhile.
            assert!(Command::new("cp").args([program, &copy]).status().unwrap().success());
        }
        copy
    }

    fn program(&self, name: &str) -> String {
        self.install(&compile(name)).to_str().unwrap().into()
    }

    fn ipcsnap(&self, args: &[&str]) -> Run {
        let binary = Path::new(env!("CARGO_BIN_EXE_ipcsnap"));
        let mut command = match self.machine {
            Machine::AsItIs => Command::new(binary),
            Machine::OrdinaryUser => Command::new(self.install(binary)),
            Machine::Docker | Machine::DockerWithoutLandlock => {
                let mut command = Command::new(compile("like_docker"));
                command.args((self.machine != Machine::Docker).then_some("--no-landlock")).arg(binary);
                command
            }
        };
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command.current_dir(self.folder.path()).args(args);
        Run(command)
    }

    /// Saves the conversation as `recorded`.
    fn record(&self) -> Run {
        self.ipcsnap(&["record", "--json", "-o", "recorded"])
    }

    fn replay_recorded(&self) -> Run {
        self.ipcsnap(&["replay", "--json", "--native", "recorded"])
    }

    /// Plays steps, parted by ";", natively. `say WORDS` is a message of the harness; `say-on N`
    /// sends it on a connection.
    fn play(&self, channel: &str, steps: &str) -> Run {
        let message = |place: &str, words: &str| format!("send {place} u32le({}) u32le(1) {words:?}", words.len());
        let step = |step: &str| match step.trim().split_once(' ') {
            Some(("say", words)) => message("", words),
            Some(("say-on", rest)) => message(&format!("on {}", &rest[..1]), &rest[2..]),
            _ => step.into(),
        };
        let steps: Vec<String> = steps.split(';').map(step).collect();
        let settings = "after 0\nlaunch-seed 0\nhandshake 0\nprotocol bytes\ntransport stream\nframing writes";
        self.write("steps", &format!("ipcsnap sequence 1\nchannel {channel:?}\n{settings}\n{}\n", steps.join("\n")));
        self.ipcsnap(&["replay", "--json", "--native", "steps"])
    }
}

/// For each message, the bodies of the harness's messages that came back, joined by "|".
fn answers(replay: &Value) -> Vec<String> {
    let bodies = |reply: &Value| {
        let hex = reply.as_str().unwrap();
        let bytes: Vec<u8> =
            (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect();
        let (mut rest, mut bodies) = (&bytes[..], Vec::new());
        while let Some(header) = rest.split_off(..HEADER_SIZE) {
            let length = u32::from_le_bytes(*header.first_chunk().unwrap());
            bodies.push(String::from_utf8_lossy(rest.split_off(..length as usize).unwrap()).into_owned());
        }
        bodies.join("|")
    };
    replay["replies"].as_array().unwrap().iter().map(bodies).collect()
}

trait Answers {
    /// Of a replay that finds nothing.
    fn answers(self) -> Vec<String>;
    /// The chosen channel of a recording.
    fn chosen(self) -> Value;
}

impl Answers for Run {
    #[track_caller]
    fn answers(self) -> Vec<String> {
        answers(&self.exits(0).json())
    }

    #[track_caller]
    fn chosen(self) -> Value {
        let recording = self.exits(0).json();
        recording["channels"][recording["chosen"].as_u64().unwrap() as usize].clone()
    }
}
