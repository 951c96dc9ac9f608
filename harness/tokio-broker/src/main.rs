//! Usage: `tokio-broker current-thread|multi-thread|call SOCKET`.
//!
//! A request is a little-endian `u32`, the index of a name. The runtime catches the panic that one
//! out of range causes, so the client sees only a hang-up.

use std::io::{self, Read, Write};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::runtime::Builder;

const NAMES: [&[u8; 4]; 3] = [b"zero", b"one ", b"two "];

#[inline(never)]
fn look_up(index: usize) -> &'static [u8; 4] {
    NAMES[index]
}

async fn converse(mut connection: UnixStream) -> io::Result<()> {
    loop {
        let index = tokio::time::timeout(Duration::from_secs(60), connection.read_u32_le()).await??;
        let index = tokio::task::spawn_blocking(move || index as usize).await?;
        tokio::time::sleep(Duration::from_millis(2)).await;
        connection.write_all(look_up(index)).await?;
    }
}

async fn serve(socket: &str) -> io::Result<()> {
    let listener = UnixListener::bind(socket)?;
    loop {
        tokio::spawn(converse(listener.accept().await?.0));
    }
}

fn call(socket: &str) -> io::Result<()> {
    let mut connection = std::os::unix::net::UnixStream::connect(socket)?;
    (0..3_u32).try_for_each(|index| {
        connection.write_all(&index.to_le_bytes())?;
        connection.read_exact(&mut [0; 4])
    })
}

fn main() -> io::Result<()> {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, role, socket] = &arguments[..] else { return Err(io::Error::other("give a role and a socket")) };
    let runtime = match role.as_str() {
        "call" => return call(socket),
        "current-thread" => Builder::new_current_thread().enable_all().build(),
        _ => Builder::new_multi_thread().worker_threads(4).enable_all().build(),
    };
    runtime?.block_on(serve(socket))
}
