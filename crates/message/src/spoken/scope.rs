//! Types of message by name: which of them a campaign sends, and where the first of one lies in a conversation.

use std::sync::Arc;

use super::Speaker;
use crate::codec::Tree;
use crate::protocol::Protocol;
use crate::seed::Seed;
use crate::sequence::{Send, Step};
use crate::traffic::{Stream, Transfer};

/// What the user lets a campaign send.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    /// Patterns. With none, every type is included.
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    /// A sequence is the first message after the boundary, and no other.
    pub is_single: bool,
}

/// A scope, as it applies to the forms of one codec.
#[derive(Clone, Default)]
pub(crate) struct Allowed {
    forms: Option<Arc<[bool]>>,
    pub is_single: bool,
}

impl Allowed {
    pub fn is_narrowed(&self) -> bool {
        self.forms.is_some()
    }

    pub fn has(&self, form: usize) -> bool {
        self.forms.as_ref().is_none_or(|forms| forms[form])
    }
}

/// A pattern is a name, or its first parts, and may begin or end with `*`. Parts are joined by `_`, `.` or `::`.
fn matches(pattern: &str, name: &str) -> bool {
    let (pattern, name) = (pattern.replace("::", "_").replace('.', "_").to_lowercase(), name.to_lowercase());
    let core = pattern.trim_matches('*');
    let mut starts = name.match_indices(core).filter(|&(at, _)| at == 0 || pattern.starts_with('*'));
    starts.any(|(at, _)| pattern.ends_with('*') || matches!(name.as_bytes().get(at + core.len()), None | Some(b'_')))
}

impl Speaker {
    fn forms_named(&self, pattern: &str) -> Vec<bool> {
        self.codec.forms().iter().map(|form| matches(pattern, self.name(form.name))).collect()
    }

    /// By its bytes, whatever form it was made as.
    fn present_form(&self, send: &Send, tree: &mut Tree) -> Option<usize> {
        self.codec.portable().map_or_else(|| self.decode(send, None, tree).ok(), |codec| codec.form_of(&send.bytes))
    }

    pub fn allows(&self, send: &Send, tree: &mut Tree) -> bool {
        !self.allowed.is_narrowed() || self.present_form(send, tree).is_some_and(|form| self.allowed.has(form))
    }
}

impl Protocol {
    /// How many of the sender's messages come before the first whose type is `name`.
    pub fn position(&self, conversation: &[Transfer], name: &str) -> Option<u32> {
        let (speaker, stream, tree) = (self.speaker_at(true)?, Stream::of(conversation, true), &mut Tree::default());
        let named = speaker.forms_named(name);
        let mut sends = self.split(&stream).into_iter().map(|range| Send::new(stream.bytes[range].into()));
        sends.position(|send| speaker.present_form(&send, tree).is_some_and(|form| named[form])).map(|at| at as u32)
    }

    /// Has mutation keep to `scope`, and takes out of the seeds what lies outside it.
    pub fn narrow(&mut self, scope: &Scope, seeds: &mut Vec<Seed>) -> Result<(), String> {
        if *scope == Scope::default() {
            return Ok(());
        }
        let (Some(mut speaker), Some(spoken)) = (self.speaker(), &mut self.spoken) else {
            return Err("the protocol names no types of message; give `--protocol` a built-in or a description".into());
        };
        let mut forms = vec![scope.include.is_empty(); speaker.codec.forms().len()];
        let patterns = [(&scope.include, true), (&scope.exclude, false)];
        for (pattern, verdict) in patterns.iter().flat_map(|&(all, verdict)| all.iter().map(move |one| (one, verdict)))
        {
            let named = speaker.forms_named(pattern);
            if !named.contains(&true) {
                return Err(format!("no type of message fits {pattern:?}; `ipcsnap show` prints those of a recording"));
            }
            forms.iter_mut().zip(named).filter(|(_, is_named)| *is_named).for_each(|(form, _)| *form = verdict);
        }
        if scope.is_single {
            seeds.truncate(1);
            seeds.iter_mut().for_each(|seed| seed.sequence.steps.truncate(1));
            let first = seeds.iter().flat_map(|seed| seed.sequence.sends()).find_map(|send| speaker.form_of(send));
            forms.iter_mut().enumerate().for_each(|(index, form)| *form &= Some(index) == first);
        }
        if !forms.contains(&true) {
            return Err("no type of message is left to send; include more, or exclude less".into());
        }
        speaker.allowed = Allowed { forms: Some(forms.into()), is_single: scope.is_single };
        spoken.allowed = speaker.allowed.clone();
        let tree = &mut Tree::default();
        for Seed { sequence, replies } in seeds.iter_mut() {
            let is_kept = |step: &Step| step.send().is_none_or(|send| speaker.allows(send, tree));
            if sequence.keep_steps(is_kept) {
                replies.truncate(1);
            }
        }
        seeds.retain(|seed| seed.sequence.sends().next().is_some());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_pattern_is_whole_parts_of_a_name_unless_it_has_a_star() {
        for pattern in ["PContent", "pcontent::SetTitle", "PContent.Set*", "*_SetTitle", "*Title", "*Set*", "*"] {
            assert!(matches(pattern, "PContent_SetTitle"), "{pattern}");
        }
        for pattern in ["PCon", "SetTitle", "PContent_Set", "*Set", ""] {
            assert!(!matches(pattern, "PContent_SetTitle"), "{pattern}");
        }
    }
}
