//! `TARGET`: the options that say what to launch and how to run it.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, ValueEnum, value_parser};
use ipcsnap_engine::{Landmark, Reset, Scope, Selection, Setup, Target, read_protocol};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::config;
use crate::judging::JudgingOptions;

const DAY_IN_MILLISECONDS: u64 = 24 * 60 * 60 * 1000;

#[derive(Args, Clone, Debug, Default, PartialEq)]
#[command(next_help_heading = "Target", about = None, long_about = None)]
pub struct TargetOptions {
    /// Read these options, and `command`, from a TOML file; those given here win
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// For a daemon: a shell line, started once it listens, that is the sender
    #[arg(long, value_name = "SHELL LINE", conflicts_with = "connect")]
    pub client: Option<String>,
    /// For a daemon with no client: the socket to speak to, with seeds from -i or from --protocol
    #[arg(long, value_name = "PATH")]
    pub connect: Option<String>,
    /// A socket that the command inherits, already listening, as from systemd
    #[arg(long, value_name = "PATH")]
    pub listen: Vec<String>,
    /// Text in the command line of the process to fuzz
    #[arg(long, value_name = "PATTERN")]
    pub receiver: Option<String>,
    /// Text in the command line of the process whose messages are fuzzed
    #[arg(long, value_name = "PATTERN")]
    pub sender: Option<String>,
    /// The channel's number, as `record` lists it [default: the busiest into the parent]
    #[arg(long, value_name = "N")]
    pub channel: Option<usize>,
    /// Set a variable for the target; {tmp}, here and elsewhere, is a private folder
    #[arg(long, value_name = "K=V", value_parser = OsStringValueParser::new().try_map(variable))]
    pub env: Vec<(OsString, OsString)>,
    /// The folder that the target starts in
    #[arg(long, value_name = "DIR")]
    pub cwd: Option<PathBuf>,
    /// A shell line to run before each launch
    #[arg(long, value_name = "SHELL LINE")]
    pub setup: Option<String>,
    /// The user that the client speaks as
    #[arg(long, value_name = "N")]
    pub sender_uid: Option<u32>,
    /// When a run is a hang [default: 1000, or more for slow seeds]
    #[arg(long, value_name = "MS", value_parser = value_parser!(u64).range(1..=DAY_IN_MILLISECONDS))]
    pub timeout: Option<u64>,
    /// How much more memory a run may map [default: 2048]
    #[arg(long, value_name = "MiB", value_parser = value_parser!(u64).range(1..=1 << 27))]
    pub memory: Option<u64>,
    /// How long the target may take to start talking [default: 10]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub startup_timeout: Option<Duration>,
    /// Messages that the receiver handles before the snapshot [default: the protocol's handshake, or 0]
    #[arg(long, value_name = "N")]
    pub after: Option<u32>,
    /// Snapshot just before the first message of this type, instead of counting
    #[arg(long, value_name = "TYPE", value_parser = type_name, conflicts_with = "after")]
    pub before: Option<String>,
    /// Snapshot once the sender has been silent for this long, instead of counting
    #[arg(long, value_name = "MS", value_parser = value_parser!(u64).range(1..=DAY_IN_MILLISECONDS))]
    #[arg(conflicts_with_all = ["after", "before"])]
    pub idle: Option<u64>,
    /// Snapshot just before the first message of this type, and mutate that message alone
    #[arg(long, value_name = "TYPE", value_parser = type_name, conflicts_with_all = ["after", "before", "idle"])]
    pub single: Option<String>,
    /// Send only messages of this type or family of types; it may begin or end with *
    #[arg(long, value_name = "TYPE", value_parser = type_name)]
    pub include: Vec<String>,
    /// Send no messages of this type or family of types
    #[arg(long, value_name = "TYPE", value_parser = type_name)]
    pub exclude: Vec<String>,
    /// How messages are read: one of `protocol list`, a description, or XML [default: a built-in that matches, else inferred]
    #[arg(long, value_name = "NAME|FILE")]
    pub protocol: Option<PathBuf>,
    /// Where coverage comes from [default: auto]
    #[arg(long, value_name = "KIND", ignore_case = true)]
    pub coverage: Option<Coverage>,
    /// How written pages are found [default: auto]
    #[arg(long, value_name = "KIND", ignore_case = true)]
    pub tracker: Option<Tracker>,
    /// Let the sender run too, and change its messages in flight
    #[arg(long)]
    pub live: bool,
    /// Accept the risk where the machine allows no containment
    #[arg(long)]
    pub no_contain: bool,
    /// The program to launch, and its arguments
    #[arg(last = true)]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub judging: JudgingOptions,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Coverage {
    Auto,
    Sancov,
    Breakpoints,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Tracker {
    Auto,
    Userfaultfd,
    SoftDirty,
    Copy,
}

fn variable(text: OsString) -> Result<(OsString, OsString), &'static str> {
    let mut name = text.into_vec();
    let equals = name.iter().position(|&byte| byte == b'=').filter(|&at| at > 0).ok_or("expected NAME=VALUE")?;
    let value = name.split_off(equals).split_off(1);
    Ok((OsString::from_vec(name), OsString::from_vec(value)))
}

fn type_name(text: &str) -> Result<String, &'static str> {
    let is_name = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_.:*".contains(c));
    is_name.then(|| text.into()).ok_or("expected the name of a type of message, as `ipcsnap show` prints it")
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|&seconds| seconds > 0.0 && seconds <= 1e9);
    seconds.map(Duration::from_secs_f64).ok_or("expected a number of seconds above 0 and at most 1e9")
}

impl TargetOptions {
    /// Fills in from `--config`, and requires a command.
    pub fn resolve(self) -> Result<Self> {
        let options = match &self.config {
            Some(path) => config::read(path).map(|base| self.clone().over(base))?,
            None => self,
        };
        ensure!(
            !options.command.is_empty(),
            "no target: end the line with `-- COMMAND`, or set `command` in `--config`"
        );
        Ok(options)
    }

    fn landmark(&self) -> Option<Landmark> {
        let message = self.before.clone().or(self.single.clone()).map(Landmark::Message);
        message.or(self.idle.map(|length| Landmark::Silence(Duration::from_millis(length))))
    }

    fn over(self, base: Self) -> Self {
        let names_sender = self.client.is_some() || self.connect.is_some();
        let names_boundary = self.after.is_some() || self.landmark().is_some();
        Self {
            config: None,
            client: if names_sender { self.client } else { base.client },
            connect: if names_sender { self.connect } else { base.connect },
            listen: if self.listen.is_empty() { base.listen } else { self.listen },
            receiver: self.receiver.or(base.receiver),
            sender: self.sender.or(base.sender),
            channel: self.channel.or(base.channel),
            env: [base.env, self.env].concat(),
            cwd: self.cwd.or(base.cwd),
            setup: self.setup.or(base.setup),
            sender_uid: self.sender_uid.or(base.sender_uid),
            timeout: self.timeout.or(base.timeout),
            memory: self.memory.or(base.memory),
            startup_timeout: self.startup_timeout.or(base.startup_timeout),
            after: if names_boundary { self.after } else { base.after },
            before: if names_boundary { self.before } else { base.before },
            idle: if names_boundary { self.idle } else { base.idle },
            single: if names_boundary { self.single } else { base.single },
            include: if self.include.is_empty() { base.include } else { self.include },
            exclude: [base.exclude, self.exclude].concat(),
            protocol: self.protocol.or(base.protocol),
            coverage: self.coverage.or(base.coverage),
            tracker: self.tracker.or(base.tracker),
            live: self.live || base.live,
            judging: self.judging.over(base.judging),
            no_contain: self.no_contain || base.no_contain,
            command: if self.command.is_empty() { base.command } else { self.command },
        }
    }

    /// From here on, Ctrl-C asks the work to stop instead of ending the process.
    pub fn setup(&self) -> Result<Setup> {
        let (options, defaults) = (self.clone(), Target::default());
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, defaults.stop.clone())?;
        }
        Ok(Setup {
            target: Target {
                command: options.command,
                client: options.client,
                connect: options.connect,
                listen: options.listen,
                env: options.env,
                cwd: options.cwd,
                setup: options.setup,
                sender_uid: options.sender_uid,
                contain: !options.no_contain,
                startup_timeout: options.startup_timeout.unwrap_or(defaults.startup_timeout),
                ..defaults
            },
            selection: Selection { receiver: options.receiver, sender: options.sender, channel: options.channel },
            after: options.after,
            landmark: self.landmark(),
            scope: Scope { include: options.include, exclude: options.exclude, is_single: options.single.is_some() },
            protocol: options.protocol.as_deref().map(read_protocol).transpose()?.unwrap_or_default(),
            tracker: match options.tracker {
                None | Some(Tracker::Auto) => Reset::Auto,
                Some(Tracker::Userfaultfd) => Reset::Userfaultfd,
                Some(Tracker::SoftDirty) => Reset::SoftDirty,
                Some(Tracker::Copy) => Reset::Copy,
            },
            coverage: match options.coverage.unwrap_or(Coverage::Auto) {
                Coverage::Auto => ipcsnap_engine::Coverage::Auto,
                Coverage::Sancov => ipcsnap_engine::Coverage::Sancov,
                Coverage::Breakpoints => ipcsnap_engine::Coverage::Breakpoints,
                Coverage::None => ipcsnap_engine::Coverage::None,
            },
            timeout: options.timeout.map(Duration::from_millis),
            live: options.live,
            oracles: options.judging.choice()?,
            memory_mib: options.memory.unwrap_or(Setup::default().memory_mib),
        })
    }

    /// The words that launch the same target for a replay. The channel and boundary are in the sequence's file.
    pub fn replay_words(&self) -> Vec<OsString> {
        let mut words = Vec::new();
        let mut option = |name: &str, value: Option<OsString>| match value {
            Some(value) if value.as_encoded_bytes().starts_with(b"-") => words.push(joined(name.into(), value)),
            Some(value) => words.extend([name.into(), value]),
            None => {}
        };
        let number = |number: Option<u64>| number.map(|number| number.to_string().into());
        option("--client", self.client.clone().map(Into::into));
        option("--connect", self.connect.clone().map(Into::into));
        self.listen.iter().for_each(|socket| option("--listen", Some(socket.into())));
        self.env.iter().cloned().for_each(|(name, value)| option("--env", Some(joined(name, value))));
        option("--cwd", self.cwd.clone().map(Into::into));
        option("--setup", self.setup.clone().map(Into::into));
        option("--sender-uid", number(self.sender_uid.map(u64::from)));
        option("--timeout", number(self.timeout));
        option("--memory", number(self.memory));
        option("--startup-timeout", self.startup_timeout.map(|time| time.as_secs_f64().to_string().into()));
        option("--tracker", self.tracker.and_then(|tracker| Some(tracker.to_possible_value()?.get_name().into())));
        self.judging.words().into_iter().for_each(|(name, value)| option(name, Some(value)));
        words.extend(self.live.then(|| "--live".into()));
        words.extend(self.no_contain.then(|| "--no-contain".into()));
        words.push("--".into());
        words.extend(self.command.iter().cloned());
        words
    }
}

fn joined(name: OsString, value: OsString) -> OsString {
    [name, value].join("=".as_ref())
}
