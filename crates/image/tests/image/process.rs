//! A program from `programs/`, built and running.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use ipcsnap_image::{Mapping, Modules, Segment};
use tempfile::TempDir;

/// The file name of every built program.
pub const PROGRAM: &str = "program";

pub struct Process {
    pub child: Child,
    /// The numbers on its first line of output.
    pub greeting: Vec<u64>,
    output: BufReader<ChildStdout>,
    _folder: TempDir,
}

impl Process {
    /// The compilers are those that building this crate needs anyway.
    pub fn start(source: &str, flags: &str, argument: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let program = folder.path().join(PROGRAM);
        let (compiler, strict) = match source.ends_with(".rs") {
            true => ("rustc", ["--edition=2024", "-Dwarnings"]),
            false => ("cc", ["-Wall", "-Werror"]),
        };
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/image/programs").join(source);
        let mut build = Command::new(compiler);
        build.args(strict).args(flags.split_whitespace()).arg(source).arg("-o").arg(&program);
        assert!(build.status().unwrap().success(), "{build:?}");

        let mut child =
            Command::new(program).arg(argument).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut process = Self { child, greeting: Vec::new(), output, _folder: folder };
        process.greeting = process.numbers();
        process
    }

    pub fn tell(&mut self, line: &str) {
        self.child.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// The answer is empty if the process dies.
    pub fn ask(&mut self, line: &str) -> Vec<u64> {
        self.tell(line);
        self.numbers()
    }

    /// Waits until it blocks in that system call, and gives the six arguments, `rsp` and `rip`.
    pub fn wait_in_call(&self, number: u32) -> Vec<u64> {
        for _ in 0..60_000 {
            let call = fs::read_to_string(format!("/proc/{}/syscall", self.child.id())).unwrap();
            if let Some(rest) = call.strip_prefix(&format!("{number} ")) {
                return rest.split_whitespace().map(|word| hexadecimal(&word[2..])).collect();
            }
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        panic!("the process never made system call {number}");
    }

    fn numbers(&mut self) -> Vec<u64> {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line.split_whitespace().map(hexadecimal).collect()
    }

    pub fn mappings(&self) -> Vec<Mapping> {
        let parse = |line: &str| {
            let fields: Vec<&str> = line.splitn(6, ' ').collect();
            let (start, end) = fields[0].split_once('-').unwrap();
            let name = fields[5].trim();
            Mapping {
                start: hexadecimal(start),
                end: hexadecimal(end),
                offset: hexadecimal(fields[2]),
                executable: fields[1].contains('x'),
                name: name.to_owned(),
                file: name.starts_with('/').then(|| name.into()),
            }
        };
        fs::read_to_string(format!("/proc/{}/maps", self.child.id())).unwrap().lines().map(parse).collect()
    }

    pub fn modules(&self) -> Modules {
        Modules::new(&self.mappings())
    }

    pub fn segment(&self, prefix: &str) -> Segment {
        self.modules().plan().into_iter().find(|segment| segment.module.starts_with(prefix)).unwrap()
    }

    fn memory(&self) -> File {
        File::options().read(true).write(true).open(format!("/proc/{}/mem", self.child.id())).unwrap()
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        let mut word = [0; 8];
        self.memory().read_exact_at(&mut word, address).ok().map(|()| u64::from_le_bytes(word))
    }

    pub fn text(&self, segment: &Segment) -> Vec<u8> {
        let mut text = vec![0; (segment.end - segment.start) as usize];
        self.memory().read_exact_at(&mut text, segment.start).unwrap();
        text
    }

    pub fn write(&self, address: u64, bytes: &[u8]) {
        self.memory().write_all_at(bytes, address).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn hexadecimal(digits: &str) -> u64 {
    u64::from_str_radix(digits, 16).unwrap()
}
