//! The sandboxed side: a well-behaved client that uses every message.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::net::UnixStream;

use crate::channel::{self, Inbox, memory_file, violation};
use crate::protocol::Request::{Graphics, Storage};
use crate::protocol::{GraphicsRequest, Handle, Numbered, Rectangle, Reply, Request, StorageRequest, VERSION};

/// Makes one request at a time.
pub struct Client {
    socket: UnixStream,
    inbox: Inbox,
    serial: u32,
}

impl Client {
    /// Says `Hello`.
    pub fn connect(socket: UnixStream) -> io::Result<Self> {
        let mut client = Self { socket, inbox: Inbox::default(), serial: 0 };
        client.expect(Request::Hello { version: VERSION, name: "renderer".into() }, None, Reply::Done)?;
        Ok(client)
    }

    /// `None` if the broker hangs up.
    pub fn call(&mut self, message: Request, file: Option<File>) -> io::Result<Option<Reply>> {
        self.serial += 1;
        channel::send(&self.socket, Numbered { message, serial: self.serial }, file)?;
        match self.inbox.receive::<Numbered<Reply>>(&self.socket)? {
            Some(reply) if reply.serial != self.serial => Err(violation("a reply to another request")),
            reply => Ok(reply.map(|reply| reply.message)),
        }
    }

    pub fn create(&mut self, request: Request) -> io::Result<Handle> {
        match self.call(request, None)? {
            Some(Reply::Created(handle)) => Ok(handle),
            other => Err(violation(format_args!("{other:?} in place of a handle"))),
        }
    }

    /// Makes a request whose reply must be `Done`.
    pub fn perform(&mut self, request: Request) -> io::Result<()> {
        self.expect(request, None, Reply::Done)
    }

    fn expect(&mut self, request: Request, file: Option<File>, expected: Reply) -> io::Result<()> {
        match self.call(request, file)? {
            Some(reply) if reply == expected => Ok(()),
            other => Err(violation(format_args!("{other:?} in place of {expected:?}"))),
        }
    }
}

pub fn run(socket: UnixStream) -> io::Result<()> {
    nix::sys::prctl::set_no_new_privs()?;
    let mut client = Client::connect(socket)?;
    draw(&mut client)?;
    store(&mut client)?;
    client.call(Request::Goodbye, None).map(drop)
}

fn draw(client: &mut Client) -> io::Result<()> {
    let window = client.create(Graphics(GraphicsRequest::Create { width: 32, height: 24 }))?;
    client.perform(Graphics(GraphicsRequest::Resize { surface: window, width: 48, height: 40 }))?;
    let area = Rectangle { x: 4, y: 6, width: 20, height: 10 };
    client.perform(Graphics(GraphicsRequest::Fill { surface: window, area, shade: 0x7f }))?;
    client.perform(Graphics(GraphicsRequest::Select { surface: window, area }))?;
    client.expect(Graphics(GraphicsRequest::Export { surface: window }), None, Reply::Exported { length: 200 })?;
    let mut pixels = Vec::new();
    client.inbox.take_file().ok_or_else(|| violation("no descriptor with an export"))?.read_to_end(&mut pixels)?;
    if pixels != [0x7f; 200] {
        return Err(violation("an export with the wrong pixels"));
    }

    let button = client.create(Graphics(GraphicsRequest::Create { width: 16, height: 8 }))?;
    client.perform(Graphics(GraphicsRequest::Attach { surface: button, parent: window, x: 3, y: 5 }))?;
    client.expect(Graphics(GraphicsRequest::Locate { surface: button }), None, Reply::Position { x: 3, y: 5 })?;
    client.perform(Graphics(GraphicsRequest::Destroy { surface: button }))
}

fn store(client: &mut Client) -> io::Result<()> {
    let blob = client.create(Storage(StorageRequest::Create { name: "settings.ini".into() }))?;
    client.perform(Storage(StorageRequest::Write { blob, offset: 0, data: b"theme=".to_vec() }))?;
    client.expect(Storage(StorageRequest::Import { blob, length: 5 }), Some(memory_file(b"dark\n")?), Reply::Done)?;
    let read = StorageRequest::Read { blob, offset: 0, length: 64 };
    client.expect(Storage(read), None, Reply::Data(b"theme=dark\n".to_vec()))?;
    client.perform(Storage(StorageRequest::Delete { blob }))
}
