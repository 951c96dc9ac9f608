//! A receiver with two panics, which it catches as a thread pool would.

use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;

#[inline(never)]
fn on_look_up(index: u8) -> u8 {
    std::hint::black_box([1, 2, 3])[usize::from(index)]
}

#[inline(never)]
fn on_share(parts: u8) -> u8 {
    100 / parts
}

fn main() -> std::io::Result<()> {
    if std::env::args().len() > 1 {
        for request in [[0, 1], [1, 5]] {
            std::io::stdout().write_all(&request)?;
            std::io::stdout().flush()?;
            std::io::stdin().read_exact(&mut [0])?;
        }
        return Ok(());
    }
    let (mut channel, theirs) = UnixStream::pair()?;
    let theirs = OwnedFd::from(theirs);
    Command::new(std::env::current_exe()?).arg("sender").stdin(theirs.try_clone()?).stdout(theirs).spawn()?;
    #[cfg(silent)]
    std::panic::set_hook(Box::new(|_| {}));
    let mut request = [0; 2];
    while channel.read_exact(&mut request).is_ok() {
        let [kind, argument] = request;
        let answer = std::panic::catch_unwind(|| if kind == 0 { on_look_up(argument) } else { on_share(argument) });
        channel.write_all(&[answer.unwrap_or(0xff)])?;
    }
    Ok(())
}
