//! The broker behaves, but for the bugs that its README lists.

use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Output, Stdio};

use ipcsnap_demo_broker::Client;
use ipcsnap_demo_broker::protocol::Request::{Graphics, Storage};
use ipcsnap_demo_broker::protocol::{GraphicsRequest, Handle, Rectangle, Refusal, Reply, StorageRequest};
use nix::libc::SIGABRT;

const BROKER: &str = env!("CARGO_BIN_EXE_ipcsnap-demo-broker");
const AREA: Rectangle = Rectangle { x: 2, y: 2, width: 8, height: 8 };
const PANICKED: Option<Reply> = Some(Reply::Refused(Refusal::Internal));

fn start() -> (UnixStream, Child) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    // No core file is wanted of the planted aborts.
    let mut broker = Command::new("sh");
    broker.args(["-c", "ulimit -c 0; exec \"$0\" --serve", BROKER]);
    (ours, broker.stdin(OwnedFd::from(theirs)).stderr(Stdio::piped()).spawn().unwrap())
}

/// Runs `talk` with a client and a surface of 16 by 16.
fn session(talk: impl FnOnce(&mut Client, Handle)) -> Output {
    let (socket, broker) = start();
    let mut client = Client::connect(socket).unwrap();
    let surface = new_surface(&mut client);
    talk(&mut client, surface);
    drop(client);
    broker.wait_with_output().unwrap()
}

fn new_surface(client: &mut Client) -> Handle {
    client.create(Graphics(GraphicsRequest::Create { width: 16, height: 16 })).unwrap()
}

#[test]
fn its_own_child_is_served_without_complaint() {
    let output = Command::new(BROKER).output().unwrap();
    assert_eq!((output.status.code(), String::from_utf8_lossy(&output.stderr).as_ref()), (Some(0), ""));
}

#[test]
fn bad_requests_are_refused_and_the_session_goes_on() {
    let output = session(|client, surface| {
        let blob = client.create(Storage(StorageRequest::Create { name: "a".into() })).unwrap();
        for (request, refusal) in [
            (Graphics(GraphicsRequest::Locate { surface: blob }), Refusal::UnknownHandle),
            (Graphics(GraphicsRequest::Create { width: u16::MAX, height: 1 }), Refusal::OutOfBounds),
            (
                Graphics(GraphicsRequest::Select { surface, area: Rectangle { x: u16::MAX, ..AREA } }),
                Refusal::OutOfBounds,
            ),
            (Graphics(GraphicsRequest::Export { surface }), Refusal::NothingSelected),
            (Graphics(GraphicsRequest::Attach { surface, parent: surface, x: 0, y: 0 }), Refusal::InUse),
            (Storage(StorageRequest::Create { name: "../a".into() }), Refusal::BadName),
            (Storage(StorageRequest::Write { blob, offset: u32::MAX, data: vec![1] }), Refusal::OutOfBounds),
            (Storage(StorageRequest::Import { blob, length: 1 }), Refusal::BadDescriptor),
        ] {
            assert_eq!(client.call(request, None).unwrap(), Some(Reply::Refused(refusal)));
        }
    });
    assert!(output.status.success());
}

#[test]
fn malformed_messages_get_a_hang_up() {
    let endless_name = [&[20, 0, 0, 0][..], &[0; 8], &[0xff; 12]].concat();
    for bytes in [&[0xff; 4][..], &[0; 4], &[4, 0, 0, 0, 9, 0, 0, 0], &endless_name] {
        let (mut socket, mut broker) = start();
        socket.write_all(bytes).unwrap();
        assert_eq!(socket.read(&mut [0]).unwrap(), 0);
        assert_eq!(broker.wait().unwrap().code(), Some(1));
    }
}

#[test]
fn a_fill_that_wraps_panics_and_is_caught() {
    let output = session(|client, surface| {
        let fill = GraphicsRequest::Fill { surface, area: Rectangle { x: u16::MAX, ..AREA }, shade: 1 };
        assert_eq!(client.call(Graphics(fill), None).unwrap(), PANICKED);
    });
    assert!(output.status.success());
}

#[test]
fn deleting_a_blob_with_a_hole_aborts() {
    let output = session(|client, _| {
        let blob = client.create(Storage(StorageRequest::Create { name: "a".into() })).unwrap();
        client.perform(Storage(StorageRequest::Write { blob, offset: 1, data: vec![1] })).unwrap();
        assert_eq!(client.call(Storage(StorageRequest::Delete { blob }), None).unwrap(), None);
    });
    assert_eq!(output.status.signal(), Some(SIGABRT));
}

#[test]
fn exporting_a_selection_after_shrinking_panics() {
    session(|client, surface| {
        client.perform(Graphics(GraphicsRequest::Select { surface, area: AREA })).unwrap();
        client.perform(Graphics(GraphicsRequest::Resize { surface, width: 16, height: 1 })).unwrap();
        assert_eq!(client.call(Graphics(GraphicsRequest::Export { surface }), None).unwrap(), PANICKED);
    });
}

#[test]
fn locating_in_a_cycle_overflows_the_stack() {
    let output = session(|client, first| {
        let second = new_surface(client);
        for (surface, parent) in [(first, second), (second, first)] {
            client.perform(Graphics(GraphicsRequest::Attach { surface, parent, x: 0, y: 0 })).unwrap();
        }
        assert_eq!(client.call(Graphics(GraphicsRequest::Locate { surface: first }), None).unwrap(), None);
    });
    assert!(String::from_utf8_lossy(&output.stderr).contains("overflowed its stack"));
}
