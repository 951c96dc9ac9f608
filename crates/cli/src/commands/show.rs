//! `ipcsnap show`.

use std::path::PathBuf;

use anyhow::Result;

use super::Status;
use crate::terminal::Output;

#[derive(clap::Args)]
pub struct Arguments {
    /// A recording, a queue entry, a finding, or the text of one
    file: PathBuf,
}

pub fn run(arguments: &Arguments, output: Output) -> Result<Status> {
    let mut file = ipcsnap_engine::read_sequence(&arguments.file)?;
    // The text is for editing, after which nobody could vouch that its first messages are as recorded.
    file.handshake = 0;
    let text = file.to_text();
    let value = serde_json::json!({
        "channel": file.channel,
        "after": file.after,
        "protocol": file.protocol.name(),
        "messages": Vec::from_iter(file.sequence.sends().map(|send| hex::encode(&send.bytes))),
        "replies": Vec::from_iter(file.replies.iter().skip(1).map(hex::encode)),
        "text": text,
    });
    output.result(&value, &text)?;
    Ok(Status::Clean)
}
