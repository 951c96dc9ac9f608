//! Text from a target, made safe for a terminal.

use ipcsnap_sys::ptrace::Status;
use nix::sys::signal::Signal;

pub fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        match character {
            '\'' | '"' | '\\' => escaped.push(character),
            _ => escaped.extend(character.escape_debug()),
        }
    }
    escaped
}

/// Completes "the command ...".
pub(crate) fn ending(status: Status) -> String {
    match status {
        Status::Exited(code) => format!("exited with status {code}"),
        Status::Killed(number) => match Signal::try_from(number) {
            Ok(signal) => format!("was killed by {signal}"),
            Err(_) => format!("was killed by signal {number}"),
        },
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn control_and_direction_characters_are_escaped() {
        assert_eq!(super::escape("é \"a\"\x1b[2J\r\u{202e}"), r#"é "a"\u{1b}[2J\r\u{202e}"#);
    }
}
