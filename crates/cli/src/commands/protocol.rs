//! `ipcsnap protocol`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ipcsnap_engine::{Survey, read_file, read_protocol, read_sequence, write_file};
use ipcsnap_message::{Fit, Protocol, Transfer, Transport};
use ipcsnap_protocols::{BUILT_INS, BuiltIn, Imports, Wanted};
use serde_json::json;

use super::{Status, counted};
use crate::target::TargetOptions;
use crate::terminal::{self, Output, table};

const SHOWN_MISFITS: usize = 10;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the built-in protocols
    List,
    /// Print a built-in as a file to edit, with what it learns from a recording if there is one
    Show {
        name: String,
        #[command(flatten)]
        destination: Destination,
        #[command(flatten)]
        traffic: Traffic,
    },
    /// Find the mistakes in a description, and where a recording stops matching it
    Check {
        #[arg(value_name = "NAME|FILE")]
        description: PathBuf,
        #[command(flatten)]
        traffic: Traffic,
    },
    /// Write what inference learns from a recording, as a description to edit
    Infer {
        #[command(flatten)]
        destination: Destination,
        #[command(flatten)]
        traffic: Traffic,
    },
    /// Turn D-Bus introspection XML or Wayland protocol XML into a file for `--protocol`
    Import {
        #[arg(required = true, value_name = "XML")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        destination: Destination,
    },
}

#[derive(clap::Args)]
pub struct Destination {
    /// Write it here [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Traffic {
    /// A file from `ipcsnap record`; or give a target, which is then recorded
    #[arg(conflicts_with_all = ["command", "config"])]
    recording: Option<PathBuf>,
    #[command(flatten)]
    target: TargetOptions,
}

impl Traffic {
    /// No conversation if the user gave neither a recording nor a target.
    fn read(self) -> Result<(Vec<Vec<Transfer>>, Transport)> {
        if let Some(path) = self.recording {
            let file = read_sequence(&path)?;
            return Ok((file.conversations(), file.protocol.transport()));
        }
        if self.target == TargetOptions::default() {
            return Ok(Default::default());
        }
        let mut setup = self.target.resolve()?.setup()?;
        setup.protocol = Wanted::Bytes;
        terminal::set_status("recording the target");
        let survey = Survey::take(&setup)?;
        Ok((survey.conversations, survey.scene.protocol.transport()))
    }
}

impl Destination {
    fn write(&self, text: &str, output: Output) -> Result<Status> {
        let file = self.output.as_deref().map(Path::to_string_lossy);
        self.output.iter().try_for_each(|path| write_file(path, text.as_bytes()))?;
        let shown = file.as_ref().map_or(text.into(), |file| format!("wrote {file}; use it with `--protocol`"));
        output.result(&json!({ "description": text, "file": file }), &shown)?;
        Ok(Status::Clean)
    }
}

pub fn run(command: Command, output: Output) -> Result<Status> {
    match command {
        Command::List => list(output),
        Command::Show { name, destination, traffic } => {
            let unknown = || format!("{name:?} is not built in; `ipcsnap protocol list` shows what is");
            let (known, (conversations, transport)) = (BuiltIn::named(&name).with_context(unknown)?, traffic.read()?);
            destination.write(&known.text(&conversations, transport), output)
        }
        Command::Check { description, traffic } => check(&description, traffic, output),
        Command::Infer { destination, traffic } => {
            let (conversations, transport) = traffic.read()?;
            ensure!(
                conversations.iter().flatten().any(|transfer| transfer.from_sender),
                "there is no message to learn from; give a file from `ipcsnap record`, or `-- COMMAND`"
            );
            destination.write(&Protocol::infer(&conversations, transport).describe(&conversations), output)
        }
        Command::Import { files, destination } => destination.write(&import(&files)?, output),
    }
}

fn list(output: Output) -> Result<Status> {
    let built_ins = BUILT_INS.iter().map(|known| (known.name, known.is_automatic(), known.summary));
    let others = [
        ("inferred", true, "what the recording shows, where no built-in matches it"),
        ("bytes", false, "no structure: each write is a message"),
    ];
    let all: Vec<_> = built_ins.chain(others).collect();
    let row = |&(name, is_automatic, summary)| [name, if is_automatic { "if it matches" } else { "by name" }, summary];
    let rows = [["name", "chosen", "reads"]].into_iter().chain(all.iter().map(row)).map(|row| row.map(str::to_owned));
    let value = all
        .iter()
        .map(|(name, automatic, summary)| json!({ "name": name, "automatic": automatic, "summary": summary }));
    output.result(&Vec::from_iter(value), &table(&Vec::from_iter(rows)))?;
    Ok(Status::Clean)
}

fn import(files: &[PathBuf]) -> Result<String> {
    let mut imports = Imports::default();
    for path in files {
        let content = read_file(path)?;
        if content.starts_with(&[0xff, 0xfe]) || content.starts_with(&[0xfe, 0xff]) {
            bail!("{path:?} cannot be imported: it is in UTF-16; save it as UTF-8");
        }
        imports
            .add(&String::from_utf8_lossy(&content))
            .map_err(|error| anyhow!("{path:?} cannot be imported: {error}"))?;
    }
    let text = imports.to_text();
    let compiled = Wanted::from_file("the result", text.as_bytes(), &mut |_, _| Err(String::new()));
    compiled.map_err(|error| anyhow!("the XML gives a description that cannot be used: {error}"))?;
    Ok(text)
}

fn check(description: &Path, traffic: Traffic, output: Output) -> Result<Status> {
    let wanted = read_protocol(description)?;
    ensure!(
        !matches!(wanted, Wanted::Automatic | Wanted::Inferred | Wanted::Bytes),
        "{description:?} has nothing to check; give a description, or a built-in such as `dbus`"
    );
    let (conversations, transport) = traffic.read()?;
    let protocol = wanted.protocol(&conversations, transport).map_err(|error| anyhow!(error))?;
    let fits: Vec<Fit> = conversations.iter().map(|conversation| protocol.fit(conversation)).collect();
    let total = |count: fn(&Fit) -> usize| fits.iter().map(count).sum::<usize>();
    let (messages, decoded) = (total(|fit| fit.messages), total(|fit| fit.decoded));
    let (replies, decoded_replies) = (total(|fit| fit.replies), total(|fit| fit.decoded_replies));
    let mut misfits = Vec::new();
    for (fit, number) in fits.iter().zip(1..) {
        let place = if fits.len() > 1 { format!("conversation {number}, ") } else { String::new() };
        misfits.extend(fit.misfits.iter().map(|misfit| (misfit.is_reply, format!("{place}{misfit}"))));
    }
    // The sender's come first: a description need not cover replies.
    misfits.sort_by_key(|(is_reply, _)| *is_reply);
    let misfits: Vec<_> = misfits.into_iter().map(|(_, text)| text).collect();

    let mut lines = vec![format!("protocol: {protocol}")];
    if !conversations.is_empty() {
        let sent = counted(messages, "message");
        lines.push(format!(
            "it reads {decoded} of the sender's {sent}, and {decoded_replies} of the receiver's {replies}"
        ));
    }
    lines.extend(misfits.iter().take(SHOWN_MISFITS).map(|misfit| format!("  {misfit}")));
    lines.extend((misfits.len() > SHOWN_MISFITS).then(|| format!("  and {} more", misfits.len() - SHOWN_MISFITS)));
    let value = json!({
        "protocol": protocol.name(), "messages": messages, "decoded": decoded,
        "replies": replies, "decoded_replies": decoded_replies, "mismatches": misfits,
    });
    output.result(&value, &lines.join("\n"))?;
    Ok(if decoded < messages { Status::Finding } else { Status::Clean })
}
