//! What a compiler's command line asks for.

use std::ffi::OsString;
use std::path::Path;

const STOP_EARLY: &str = "-c -S -E -M -MM -r -fsyntax-only --precompile --analyze";
const OTHER_MACHINES: &str = "-m16 -m32 -mx32";
/// Options whose value is the next argument.
const TAKE_VALUE: &str = "-o -I -L -D -U -B -T -u -z -e -MF -MT -MQ -MJ -include -include-pch -imacros -isystem \
    -iquote -idirafter -isysroot -iprefix -iwithprefix --sysroot --param -target -arch -mllvm -Xclang -Xassembler \
    -Xpreprocessor -dumpbase -dumpdir -aux-info -specs";
const SOURCES: &str = "c i ii cc cp cxx cpp CPP c++ C cppm ixx m mi mm M mii";
const HEADERS: &str = "h hh H hp hxx hpp HPP h++ tcc";
/// A response file may name others, or itself.
const MOST_RESPONSE_FILES: usize = 2000;

#[derive(Debug, Default, PartialEq)]
pub struct Job {
    /// Some input is C or C++.
    pub compiles: bool,
    pub links: bool,
    pub is_for_another_machine: bool,
}

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|item| item == word)
}

impl Job {
    pub fn of(arguments: &[OsString]) -> Self {
        let (mut job, mut stops_early, mut language) = (Self::default(), false, "none".to_owned());
        let mut words = with_response_files(arguments).into_iter();
        while let Some(word) = words.next() {
            if let Some(attached) = word.strip_prefix("-x") {
                language = if attached.is_empty() { words.next().unwrap_or_default() } else { attached.into() };
            } else if is_among(TAKE_VALUE, &word) {
                words.next();
            } else if word == "-Xlinker" || word == "-l" {
                job.links |= words.next().is_some();
            } else if word == "-" || !word.starts_with('-') {
                let extension = Path::new(&word).extension().unwrap_or_default().to_string_lossy();
                let (is_source, is_header) = match language.as_str() {
                    "none" => (is_among(SOURCES, &extension), is_among(HEADERS, &extension)),
                    named => (!named.starts_with("assembler"), named.ends_with("-header")),
                };
                job.compiles |= is_source || is_header;
                job.links |= !is_header;
            } else {
                job.links |= word.starts_with("-l") || word.starts_with("-Wl,");
                stops_early |= is_among(STOP_EARLY, &word);
                job.is_for_another_machine =
                    word != "-m64" && job.is_for_another_machine || is_among(OTHER_MACHINES, &word);
            }
        }
        Self { links: job.links && !stops_early, ..job }
    }
}

/// One that cannot be read stays as it is, as it does for the compiler.
fn with_response_files(arguments: &[OsString]) -> Vec<String> {
    let mut pending: Vec<String> = arguments.iter().rev().map(|word| word.to_string_lossy().into_owned()).collect();
    let (mut words, mut files) = (Vec::new(), 0);
    while let Some(word) = pending.pop() {
        // Reading a pipe would leave nothing for the compiler.
        let path = word.strip_prefix('@').filter(|path| files < MOST_RESPONSE_FILES && Path::new(path).is_file());
        match path.and_then(|path| shell_words::split(&String::from_utf8_lossy(&std::fs::read(path).ok()?)).ok()) {
            Some(inner) => {
                files += 1;
                pending.extend(inner.into_iter().rev());
            }
            None => words.push(word),
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compiles_and_links(line: &str) -> (bool, bool) {
        let job = Job::of(&Vec::from_iter(line.split(' ').map(OsString::from)));
        (job.compiles, job.links)
    }

    #[test]
    fn each_step_of_a_build_is_told_apart() {
        for (line, expected) in [
            ("a.c", (true, true)),
            ("-c -o a.o a.cpp", (true, false)),
            ("-MD -MF a.c a.o -o a.c", (false, true)),
            ("-E -x c -", (true, false)),
            ("-xc++ - -o a", (true, true)),
            ("-x assembler -c a.c", (false, false)),
            ("-x c-header a -o a.gch", (true, false)),
            ("a.hpp", (true, false)),
            ("-shared -Wl,--whole-archive,a.a", (false, true)),
            ("-Xlinker -E a.o", (false, true)),
            ("-r a.o b.o", (false, false)),
            ("-v", (false, false)),
            ("-I include --version", (false, false)),
        ] {
            assert_eq!(compiles_and_links(line), expected, "{line}");
        }
    }

    #[test]
    fn response_files_are_read_even_if_they_name_themselves() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("flags");
        std::fs::write(&path, format!("-c\n'a b.c' @{}", path.display())).unwrap();
        assert_eq!(compiles_and_links(&format!("@{}", path.display())), (true, false));
    }
}
