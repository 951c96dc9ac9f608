//! What the supervisor and its helper say to each other.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Containment;
use crate::error::Doing;
use crate::role::Origin;
use crate::{Result, Target};

/// Make a report end the process, and spare it work that is slow or fails under ptrace.
const SANITIZER_OPTIONS: &str = "abort_on_error=1:halt_on_error=1:detect_leaks=0:symbolize=0";
const SANITIZERS: [&str; 5] = ["ASAN_OPTIONS", "UBSAN_OPTIONS", "MSAN_OPTIONS", "TSAN_OPTIONS", "LSAN_OPTIONS"];

/// These describe how ipcsnap itself was started.
const NOT_INHERITED: [&str; 5] = ["LISTEN_FDS", "LISTEN_PID", "LISTEN_FDNAMES", "NOTIFY_SOCKET", "OLDPWD"];

#[derive(Serialize, Deserialize)]
pub(super) struct Plan {
    pub containment: Containment,
    pub command: Vec<OsString>,
    pub client: Option<OsString>,
    pub connect: Option<OsString>,
    pub listen: Vec<OsString>,
    pub setup: Option<OsString>,
    pub env: Vec<(OsString, OsString)>,
    /// Where ipcsnap was started.
    pub here: OsString,
    pub cwd: Option<OsString>,
    pub sender_uid: Option<u32>,
}

impl Plan {
    pub fn new(target: &Target, containment: Containment) -> Result<Self> {
        let here = std::env::current_dir().doing("find the current folder")?;
        let mut command = target.command.clone();
        // A path that the user's shell completed is relative to here, not to `--cwd`.
        if let Some(program) = command.first_mut().filter(|_| target.cwd.is_some())
            && program.as_bytes().contains(&b'/')
            && here.join(&program).exists()
        {
            *program = here.join(&program).into();
        }
        Ok(Self {
            containment,
            command,
            client: target.client.clone().map(Into::into),
            connect: target.connect.clone().map(Into::into),
            listen: target.listen.iter().map(Into::into).collect(),
            setup: target.setup.clone().map(Into::into),
            env: target.env.clone(),
            here: here.into(),
            cwd: target.cwd.clone().map(Into::into),
            sender_uid: target.sender_uid,
        })
    }

    /// All that the user wrote.
    pub fn texts(&mut self) -> impl Iterator<Item = &mut OsString> {
        let lines = [&mut self.client, &mut self.connect, &mut self.setup, &mut self.cwd].into_iter().flatten();
        self.command.iter_mut().chain(&mut self.listen).chain(self.env.iter_mut().map(|(_, value)| value)).chain(lines)
    }

    pub fn fill_in(&mut self, private: &Path) {
        self.texts().for_each(|text| *text = replace(text, b"{tmp}", private.as_os_str()));
    }

    pub fn environment(&self, private: &Path) -> BTreeMap<OsString, OsString> {
        let mut env: BTreeMap<_, _> =
            std::env::vars_os().filter(|(name, _)| !NOT_INHERITED.iter().any(|other| name == other)).collect();
        env.insert("RUST_BACKTRACE".into(), "0".into());
        if !self.containment.has_namespaces() {
            env.insert("TMPDIR".into(), private.into());
        }
        env.extend(self.env.iter().cloned());
        for name in SANITIZERS {
            // The last mention of an option wins.
            let own = env.insert(name.into(), SANITIZER_OPTIONS.into());
            env.entry(name.into()).or_default().extend(own.into_iter().flat_map(|own| [":".into(), own]));
        }
        env
    }
}

fn replace(text: &OsStr, mark: &[u8], value: &OsStr) -> OsString {
    let (mut rest, mut replaced) = (text.as_bytes(), Vec::new());
    while let Some(at) = rest.windows(mark.len()).position(|window| window == mark) {
        replaced.extend([&rest[..at], value.as_bytes()].concat());
        rest = &rest[at + mark.len()..];
    }
    replaced.extend(rest);
    OsString::from_vec(replaced)
}

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Proceed,
    Start(Origin),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    /// The namespaces exist, and need their user and group maps.
    Unshared,
    Forked {
        init: i32,
        private: PathBuf,
    },
    Contained,
    Failed(String),
}

pub(super) struct Line(pub UnixStream);

impl Line {
    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
        let length = u32::try_from(body.len()).map_err(io::Error::other)?;
        (&self.0).write_all(&[&length.to_ne_bytes()[..], &body].concat())
    }

    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<T> {
        let (mut length, mut body) = ([0; 4], Vec::new());
        (&self.0).read_exact(&mut length)?;
        (&self.0).take(u32::from_ne_bytes(length).into()).read_to_end(&mut body)?;
        postcard::from_bytes(&body).map_err(io::Error::other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_sanitizer_options_come_after_ours() {
        let target = Target { env: vec![("ASAN_OPTIONS".into(), "symbolize=1".into())], ..Target::default() };
        let env = Plan::new(&target, Containment::Landlock).unwrap().environment(Path::new("/p"));
        assert_eq!(env[OsStr::new("ASAN_OPTIONS")], *format!("{SANITIZER_OPTIONS}:symbolize=1"));
    }

    #[test]
    fn every_mention_of_the_private_folder_is_filled_in() {
        let target = Target { client: Some("a {tmp}/x {tmp} {tm".into()), ..Target::default() };
        let mut plan = Plan::new(&target, Containment::Landlock).unwrap();
        plan.fill_in(Path::new("/p"));
        assert_eq!(plan.client.unwrap(), "a /p/x /p {tm");
    }
}
