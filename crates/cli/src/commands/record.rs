//! `ipcsnap record`.

use std::path::PathBuf;

use anyhow::Result;
use ipcsnap_engine::{Channel, Survey};
use serde::Serialize;

use super::{Status, counted};
use crate::target::TargetOptions;
use crate::terminal::{self, Output, table};

const COMMAND_COLUMNS: usize = 40;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to save the conversation, as a sequence file
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    target: TargetOptions,
}

/// `writes`, `bytes` and `descriptors` are the sender's.
#[derive(Serialize)]
struct Listed<'a> {
    channel: usize,
    role: String,
    transport: String,
    sender: &'a str,
    receiver: &'a str,
    connections: usize,
    writes: usize,
    bytes: usize,
    descriptors: usize,
}

pub fn run(arguments: Arguments, output: Output) -> Result<Status> {
    let mut setup = arguments.target.resolve()?.setup()?;
    // A recording is of the whole conversation, handshake and all.
    setup.after.get_or_insert(0);
    terminal::set_status("recording the target");
    let survey = Survey::take(&setup)?;
    ipcsnap_engine::write_file(&arguments.output, &survey.file().to_bytes())?;

    let (chosen, protocol) = (survey.recording.chosen, &survey.scene.protocol);
    let channels: Vec<_> = survey.recording.channels.iter().enumerate().map(listed).collect();
    let messages: usize = survey.seeds.iter().map(|seed| seed.sequence.sends().count()).sum();
    let heading =
        ["", "channel", "transport", "writes", "bytes", "descriptors", "sender", "receiver"].map(str::to_owned);
    let rows: Vec<_> = [heading].into_iter().chain(channels.iter().map(|channel| row(channel, chosen))).collect();
    let (saved, file) = (counted(messages, "message"), arguments.output.to_string_lossy());
    let text = format!("{}protocol: {protocol}\nsaved {saved} of channel {chosen} to {file}", table(&rows));
    let value = serde_json::json!({
        "channels": channels, "chosen": chosen, "protocol": protocol.name(), "messages": messages, "file": file,
    });
    output.result(&value, &text)?;
    Ok(Status::Clean)
}

fn listed((number, channel): (usize, &Channel)) -> Listed<'_> {
    let sent = || channel.conversations.iter().flatten().filter(|transfer| transfer.from_sender);
    Listed {
        channel: number,
        role: channel.role.to_string(),
        transport: channel.transport.to_string(),
        sender: &channel.sender,
        receiver: &channel.receiver,
        connections: channel.conversations.len(),
        writes: sent().count(),
        bytes: sent().map(|transfer| transfer.bytes.len()).sum(),
        descriptors: sent().map(|transfer| transfer.descriptors.len()).sum(),
    }
}

fn row(listed: &Listed, chosen: usize) -> [String; 8] {
    [
        if listed.channel == chosen { "*" } else { "" }.into(),
        listed.channel.to_string(),
        listed.transport.clone(),
        listed.writes.to_string(),
        listed.bytes.to_string(),
        listed.descriptors.to_string(),
        shortened(listed.sender),
        shortened(listed.receiver),
    ]
}

/// Processes of one program are often told apart by their last words, so the middle is what goes.
fn shortened(command_line: &str) -> String {
    let folder = command_line.split(' ').next().and_then(|program| program.rfind('/')).map_or(0, |slash| slash + 1);
    let mut letters: Vec<char> = command_line[folder..].chars().collect();
    if letters.len() > COMMAND_COLUMNS {
        letters.splice(COMMAND_COLUMNS / 2 - 3..letters.len() - COMMAND_COLUMNS / 2, ['.'; 3]);
    }
    letters.into_iter().collect()
}
