//! The privileged side: an I/O thread that decodes requests, and a worker for each service.

use std::fs::File;
use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Mutex, PoisonError};
use std::thread::{self, Scope};

use crate::channel::{self, Inbox, violation};
use crate::graphics::Graphics;
use crate::protocol::{GraphicsRequest, Numbered, Refusal, Reply, Request, StorageRequest, VERSION};
use crate::storage::{Storage, is_plain_name};

const QUEUE_LENGTH: usize = 16;
const WORKER_STACK: usize = 128 << 10;

type Queue<T> = SyncSender<Numbered<T>>;

struct Connection {
    socket: UnixStream,
    /// Keeps the replies of different threads whole.
    writing: Mutex<()>,
}

impl Connection {
    fn reply(&self, serial: u32, outcome: Result<Reply, Refusal>, file: Option<File>) {
        let _writing = self.writing.lock().unwrap_or_else(PoisonError::into_inner);
        // If the child is gone, the I/O thread is about to learn of it.
        let _ = channel::send(&self.socket, Numbered { message: outcome.unwrap_or_else(Reply::Refused), serial }, file);
    }
}

/// Serves one child until it leaves, or breaks the protocol, which is an error.
pub fn serve(socket: UnixStream) -> io::Result<()> {
    panic::set_hook(Box::new(|panic| eprintln!("demo broker: {panic}")));
    let connection = &Connection { socket, writing: Mutex::new(()) };
    let (mut storage, mut graphics) = (Storage::default(), Graphics::default());
    let outcome = thread::scope(|scope| {
        let storage = start_worker(scope, "storage", connection, |(request, file), _| storage.handle(request, file))?;
        let graphics = start_worker(scope, "graphics", connection, |request, file| graphics.handle(request, file))?;
        let io = thread::Builder::new().name("io".into());
        let io = io.spawn_scoped(scope, move || route(connection, &storage, &graphics))?;
        io.join().unwrap_or_else(|panic| panic::resume_unwind(panic))
    });
    let _ = connection.socket.shutdown(Shutdown::Both);
    outcome
}

/// The worker ends when its queue is dropped.
fn start_worker<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    connection: &'scope Connection,
    mut handle: impl FnMut(T, &mut Option<File>) -> Result<Reply, Refusal> + Send + 'scope,
) -> io::Result<Queue<T>> {
    let (queue, requests) = sync_channel(QUEUE_LENGTH);
    thread::Builder::new().name(name.into()).stack_size(WORKER_STACK).spawn_scoped(scope, move || {
        for Numbered { message, serial } in requests {
            let mut file = None;
            // As in most thread pools, a panic costs one request and leaves no other trace.
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| handle(message, &mut file)));
            connection.reply(serial, outcome.unwrap_or(Err(Refusal::Internal)), file);
        }
    })?;
    Ok(queue)
}

fn route(
    connection: &Connection,
    storage: &Queue<(StorageRequest, Option<File>)>,
    graphics: &Queue<GraphicsRequest>,
) -> io::Result<()> {
    let mut inbox = Inbox::default();
    let mut greeted = false;
    while let Some(Numbered { message, serial }) = inbox.receive(&connection.socket)? {
        match (message, greeted) {
            (Request::Hello { version, name }, false) => {
                let outcome = greet(version, &name);
                greeted = outcome.is_ok();
                connection.reply(serial, outcome, None);
            }
            (Request::Hello { .. }, true) => return Err(violation("a second Hello")),
            (_, false) => return Err(violation("a request before Hello")),
            (Request::Storage(request), true) => {
                let file = matches!(request, StorageRequest::Import { .. }).then(|| inbox.take_file()).flatten();
                storage.send(Numbered { message: (request, file), serial }).map_err(violation)?;
            }
            (Request::Graphics(message), true) => graphics.send(Numbered { message, serial }).map_err(violation)?,
            (Request::Goodbye, true) => break,
        }
    }
    Ok(())
}

fn greet(version: u32, name: &str) -> Result<Reply, Refusal> {
    match (version, is_plain_name(name)) {
        (VERSION, true) => Ok(Reply::Done),
        (VERSION, false) => Err(Refusal::BadName),
        _ => Err(Refusal::UnsupportedVersion),
    }
}
