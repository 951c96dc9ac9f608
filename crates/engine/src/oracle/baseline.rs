//! What the receiver does with the recorded messages, which is taken to be right.

use ipcsnap_message::{Descriptor, Sequence};
use ipcsnap_snapshot::watch::Act;

use super::said::Said;
use super::{command, path};
use crate::Result;
use crate::stage::Stage;

const MOST_CONVERSATIONS: usize = 64;
/// A shorter word of a script may be in a message by chance.
const SHORTEST_WORD: usize = 3;

#[derive(Clone, Debug, Default)]
pub struct Baseline {
    /// Those in which it has used what messages name, and the files that it has used of its own accord.
    pub folders: Vec<Vec<u8>>,
    pub programs: Vec<Vec<u8>>,
    /// It looks for names from messages in a folder of its own choosing, so it is not meant to open just any file.
    pub confines_names: bool,
    /// It puts words from messages into a script of its own, so it is not meant to run just any command.
    pub fills_in_scripts: bool,
    /// The memory that it is passed is sealed, so it is not meant to trust the sender with it.
    pub seals_memory: bool,
}

impl Baseline {
    /// Paths and programs are learnt only if it `plays` them.
    pub fn learn(stage: &mut Stage, recorded: &[Sequence], plays: bool) -> Result<Self> {
        let is_sealed = |one: &Descriptor| matches!(one, Descriptor::Memfd { seals, .. } if *seals as i32 & libc::F_SEAL_SHRINK != 0);
        let seals_memory = recorded.iter().flat_map(Sequence::sends).flat_map(|send| &send.descriptors).any(is_sealed);
        let mut baseline = Self { seals_memory, ..Self::default() };
        for sequence in recorded.iter().take(if plays { MOST_CONVERSATIONS } else { 0 }) {
            let Some(report) = stage.play(sequence)? else { continue };
            let said = Said::of(sequence, &report);
            report.observed.events.iter().for_each(|event| baseline.note(&event.act, &said));
        }
        baseline.folders.sort();
        baseline.folders.dedup();
        Ok(baseline)
    }

    fn note(&mut self, act: &Act, said: &Said) {
        match act {
            Act::Path { given, resolved, .. } => {
                let is_whole = given.starts_with(b"/") && said.holds(given);
                let depth = if is_whole { 1 } else { path::names_said(given, said) };
                self.confines_names |= !is_whole && depth > 0;
                self.folders.push(path::ancestor(resolved, depth).to_vec());
            }
            Act::Program { path, arguments } => {
                if let Some(script) = command::script(path, arguments).filter(|script| !said.holds(script)) {
                    let mut words = script.split(|byte| !byte.is_ascii_alphanumeric()).skip(1);
                    self.fills_in_scripts |= words.any(|word| word.len() >= SHORTEST_WORD && said.holds(word));
                }
                self.programs.push(path.clone());
            }
            Act::Wrote { .. } | Act::Opened { .. } => {}
        }
    }
}
