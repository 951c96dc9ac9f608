//! Between the types of `message`, which knows no processes, and those of `snapshot`, which knows no protocol.

use ipcsnap_message::{self as message, Closing, Descriptor, MemoryChange, Sequence, Step};
use ipcsnap_snapshot::alteration::{Alteration, Change};
use ipcsnap_snapshot::{self as snapshot, Channel, PassedDescriptor, program};

/// Replaces what `out` holds, so that one buffer serves every run.
pub fn write_program(sequence: &Sequence, out: &mut Vec<u8>) {
    write_steps(&sequence.steps, out);
}

pub fn write_steps(steps: &[Step], out: &mut Vec<u8>) {
    out.clear();
    let mut writer = program::Writer(out);
    steps.iter().for_each(|step| write_step(&mut writer, step));
}

pub fn write_step(writer: &mut program::Writer, step: &Step) {
    match *step {
        Step::Connect => writer.connect(),
        Step::Send(ref send) => writer.send(
            send.connection,
            send.wait,
            &send.bytes,
            send.references.iter().map(reference),
            send.descriptors.iter().map(descriptor_to_pass),
        ),
        Step::Shutdown { connection, closing: Closing::Writes } => {
            writer.shutdown(connection, program::Closing::Writes);
        }
        Step::Shutdown { connection, closing: Closing::Both } => writer.shutdown(connection, program::Closing::Both),
        Step::Advance { nanoseconds } => writer.advance(nanoseconds),
        Step::Alter(message::Alteration { received, index, calls, change }) => {
            let change = match change {
                MemoryChange::Resize { size } => Change::Resize { size },
                MemoryChange::Write { offset, value, width } => Change::Write { offset, value, width },
            };
            writer.alter(Alteration { received, index, calls, change });
        }
        Step::Schedule { ref choices } => writer.schedule(choices),
    }
}

pub fn reference(&message::Reference { reply, from, to, width }: &message::Reference) -> program::Reference {
    program::Reference { reply, from, to, width }
}

pub fn descriptor_to_pass(descriptor: &Descriptor) -> program::Descriptor<'_> {
    use program::Descriptor as Passed;
    match *descriptor {
        Descriptor::Memfd { size, seals, ref content } => Passed::Memfd { size, seals, content },
        Descriptor::File { size, writable, ref content } => Passed::File { size, writable, content },
        Descriptor::PipeReader { ref content } => Passed::PipeReader { content },
        Descriptor::PipeWriter => Passed::PipeWriter,
        Descriptor::Socket { ref content } => Passed::Socket { content },
        Descriptor::EventFd => Passed::EventFd,
        Descriptor::Null => Passed::Null,
        Descriptor::Received { index } => Passed::Received { index },
    }
}

fn recorded_descriptor(descriptor: &PassedDescriptor) -> Descriptor {
    use PassedDescriptor as Passed;
    match *descriptor {
        Passed::Memfd { size, seals, ref content } => Descriptor::Memfd { size, seals, content: content[..].into() },
        Passed::File { size, writable, ref content } => {
            Descriptor::File { size, writable, content: content[..].into() }
        }
        Passed::PipeReader { ref content } => Descriptor::PipeReader { content: content[..].into() },
        Passed::PipeWriter => Descriptor::PipeWriter,
        Passed::Socket { ref content } => Descriptor::Socket { content: content[..].into() },
        Passed::EventFd => Descriptor::EventFd,
        Passed::Null => Descriptor::Null,
        Passed::Received { index } => Descriptor::Received { index },
    }
}

pub fn conversation(transfers: &[snapshot::Transfer]) -> Vec<message::Transfer> {
    let transfer = |transfer: &snapshot::Transfer| message::Transfer {
        from_sender: transfer.from_sender,
        bytes: transfer.bytes.clone(),
        descriptors: transfer.descriptors.iter().map(recorded_descriptor).collect(),
        at: transfer.at,
    };
    transfers.iter().map(transfer).collect()
}

pub fn transport(channel: &Channel) -> message::Transport {
    message::Transport {
        packets: channel.transport.keeps_boundaries(),
        descriptors: channel.transport != snapshot::Transport::Pipe,
        listening: channel.listening,
    }
}
