//! Command lines that work as pasted.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ipcsnap_engine::{Finding, Summary};

use crate::terminal::is_unprintable;

/// This program, as the user can start it from any folder.
pub fn own_name() -> OsString {
    let invoked = std::env::args_os().next().unwrap_or_else(|| "ipcsnap".into());
    let is_path = invoked.as_bytes().contains(&b'/');
    std::env::current_exe().ok().filter(|_| is_path).map_or(invoked, OsString::from)
}

pub fn replay_line(folder: &Path, finding: &Finding, summary: &Summary) -> String {
    let file = folder.join(&finding.file);
    let start = line([own_name(), "replay".into(), std::path::absolute(&file).unwrap_or(file).into()]);
    format!("{start} {}", summary.replay_options)
}

pub fn line<S: AsRef<OsStr>>(words: impl IntoIterator<Item = S>) -> String {
    Vec::from_iter(words.into_iter().map(|word| quote(word.as_ref().as_bytes()))).join(" ")
}

/// Bytes that cannot be shown are made by `printf`, which every shell has.
fn quote(word: &[u8]) -> String {
    if !word.is_empty() && word.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-./:,+@".contains(byte)) {
        return String::from_utf8_lossy(word).into_owned();
    }
    let printed = |bytes: &[u8]| String::from_iter(bytes.iter().map(|byte| format!("'\"$(printf '\\{byte:03o}')\"'")));
    let mut quoted = String::from("'");
    for chunk in word.utf8_chunks() {
        for letter in chunk.valid().chars() {
            match letter {
                '\'' => quoted += "'\\''",
                _ if is_unprintable(letter) && letter != '\n' => quoted += &printed(letter.to_string().as_bytes()),
                _ => quoted.push(letter),
            }
        }
        quoted += &printed(chunk.invalid());
    }
    quoted + "'"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_back_the_same_words() {
        let words: [&[u8]; 7] =
            [b"plain", b"", b"it's $HOME `x` \\", b"{a,b} ~ ! *", b"a\nb\n", b"\x1b[0m\t", b"\xff\xc3\xa9"];
        let line = line(words.map(OsStr::from_bytes));
        assert!(!line.contains('\x1b'));
        let echoed = std::process::Command::new("sh").args(["-c", &format!("printf '%s|' {line}")]).output().unwrap();
        assert_eq!(echoed.stdout, words.map(|word| [word, b"|"].concat()).concat());
    }
}
