//! Deliberate stops: ways of ending that the user has named, which are counted and not reported.

use ipcsnap_agent::abi::watch::contains;
use ipcsnap_image::Modules;
use ipcsnap_sys::memory::Memory;

use crate::text::escape;
use crate::{End, Frame};

const LONGEST_REASON: usize = 160;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stops {
    /// Names of functions on the stack. One that ends in `*` is the start of a name.
    pub functions: Vec<String>,
    /// Text in the output.
    pub messages: Vec<String>,
    /// Names of global variables that are null until the receiver points one at its reason for crashing.
    pub variables: Vec<String>,
}

/// Where the variables of [`Stops`] lie in one process.
#[derive(Default)]
pub(crate) struct Variables(Vec<u64>);

/// A reason that the receiver has given.
pub(crate) struct Stated {
    pub reason: String,
    /// Words of memory that tell it from others, each after its address.
    pub words: Vec<[u64; 2]>,
}

impl Variables {
    pub fn find(stops: &Stops, modules: &Modules) -> Result<Self, String> {
        let mut addresses = Vec::new();
        for name in &stops.variables {
            let known = addresses.len();
            addresses.extend(modules.variables(name));
            if addresses.len() == known {
                return Err(format!("the receiver has no symbol for a variable {name:?}; check `--stop-variable`"));
            }
        }
        Ok(Self(addresses))
    }

    pub fn stated(&self, memory: Memory) -> Option<Stated> {
        self.0.iter().find_map(|&variable| {
            let pointer = memory.word(variable).ok().filter(|&pointer| pointer != 0)?;
            let text = memory.string(pointer).ok()?;
            let text = &text[..text.len().min(LONGEST_REASON)];
            // A reason that is formatted lies in a buffer that others use too.
            let start = (pointer..).step_by(8).zip(text.as_chunks().0).take(3);
            let start = start.map(|(address, word)| [address, u64::from_le_bytes(*word)]);
            let words = [[variable, pointer]].into_iter().chain(start).collect();
            Some(Stated { reason: escape(&String::from_utf8_lossy(text)), words })
        })
    }
}

pub(crate) struct Deliberate<'a> {
    /// What the user named, and the function that led to it.
    pub reason: String,
    /// The text that it was known by, if any.
    pub message: &'a str,
}

impl Stops {
    pub(crate) fn explain(&self, end: &End, output: &[u8]) -> Option<Deliberate<'_>> {
        let stack: &[Frame] = match end {
            _ if self.functions.is_empty() && self.messages.is_empty() => return None,
            End::Killed { stack, .. } | End::Panic { stack } => stack,
            End::Exited(_) => &[],
            _ => return None,
        };
        let reason = |what: &str, callers: &[Frame]| match callers.iter().find(|frame| !frame.runtime) {
            Some(caller) => format!("{what} in {}", caller.name()),
            None => what.to_owned(),
        };
        let is_named = |frame: &Frame| self.functions.iter().any(|pattern| names(pattern, &frame.name()));
        if let Some(index) = stack.iter().rposition(is_named) {
            return Some(Deliberate { reason: reason(&stack[index].name(), &stack[index + 1..]), message: "" });
        }
        let message = self.messages.iter().find(|message| contains(output, message.as_bytes()))?;
        Some(Deliberate { reason: reason(message, stack), message })
    }
}

/// A name may leave out its namespaces and its parameters.
fn names(pattern: &str, function: &str) -> bool {
    let bare = function.split('(').next().unwrap_or(function);
    let mut tails = [0].into_iter().chain(bare.match_indices("::").map(|(at, _)| at + 2));
    tails.any(|start| match pattern.strip_suffix('*') {
        Some(prefix) => function[start..].starts_with(prefix),
        None => [&function[start..], &bare[start..]].contains(&pattern),
    })
}

#[cfg(test)]
mod tests {
    use super::names;

    #[test]
    fn a_function_is_named_whole_or_by_its_start() {
        let function = "ipc::Actor::FatalError(std::string const&)";
        for pattern in ["FatalError", "Actor::FatalError", function, "Fatal*", "ipc::*"] {
            assert!(names(pattern, function), "{pattern}");
        }
        for pattern in ["Fatal", "Error", "Actor", "string*"] {
            assert!(!names(pattern, function), "{pattern}");
        }
    }
}
