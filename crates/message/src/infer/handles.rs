//! Finding small handles. Their bytes prove nothing, so the evidence is that one place in the replies to a type of
//! message keeps supplying one place in later messages.

use std::collections::{BTreeMap, HashSet};

use super::{is_before_text, is_inside_text, is_text};
use crate::check::MAX_FIELDS;
use crate::edit::Owner;
use crate::field::{Kind, Role};
use crate::framing::Framing;
use crate::number::Format;
use crate::seed::Dialogue;
use crate::sequence::{Reference, Send};

/// Handles are looked for in this many bytes of each message and reply, and in this many messages.
const HANDLE_SEARCH: usize = 64;
const HANDLE_MESSAGES: usize = 256;

/// `origins` says which bytes of each reply may be values of the receiver's own.
pub(super) fn mark(dialogue: &mut Dialogue, origins: &[Vec<bool>], is_big_endian: bool) {
    for (width, big) in [(4, is_big_endian), (4, !is_big_endian), (2, is_big_endian), (1, false)] {
        Handles { dialogue, origins, format: Format::fixed(width, big) }.mark();
    }
}

/// The search for small integers of one format.
struct Handles<'a> {
    dialogue: &'a mut Dialogue,
    origins: &'a [Vec<bool>],
    format: Format,
}

/// A place in the replies to one type of message (`None`: in the greeting).
type Outlet = (Option<u64>, usize);

/// Each value that an outlet gave, with the reply that held it.
type Given = Vec<(u64, usize)>;

/// A message that holds a given value, the reply that gave it, and the value.
type Use = (usize, usize, u64);

impl Handles<'_> {
    fn read(&self, bytes: &[u8], at: usize) -> Option<u64> {
        let (value, _) = self.format.read(bytes.get(at..)?)?;
        // With a low byte of zero it is more likely a neighbouring integer, read out of step.
        (value < 1 << 24 && value & 0xff != 0).then_some(value)
    }

    fn mark(&mut self) {
        let outlets = self.outlets();
        let mut inlets: BTreeMap<(u64, usize), Vec<usize>> = BTreeMap::new();
        for (index, send) in self.dialogue.sends.iter().enumerate().take(HANDLE_MESSAGES) {
            let is_plain = |to: &usize| {
                send.is_plain(&(*to..to + self.format.width()))
                    && !is_inside_text(&send.bytes, *to)
                    && !is_inside_text(&send.bytes, to + 1)
            };
            for to in (0..HANDLE_SEARCH).filter(is_plain).filter(|_| !is_text(&send.bytes)) {
                inlets.entry((send.message_type(), to)).or_default().push(index);
            }
        }
        // What each outlet explains at each place in a message.
        let mut links: BTreeMap<(Outlet, usize), Vec<Use>> = BTreeMap::new();
        for (&(_, to), messages) in &inlets {
            let values =
                messages.iter().filter_map(|index| Some((*index, self.read(&self.dialogue.sends[*index].bytes, to)?)));
            let values: Vec<_> = values.collect();
            for (outlet, given) in outlets.iter().filter(|_| !values.is_empty()) {
                let explain = |&(index, value): &(usize, u64)| {
                    given
                        .iter()
                        .rfind(|(other, reply)| *other == value && *reply <= index)
                        .map(|(_, reply)| (index, *reply, value))
                };
                let uses: Vec<_> = values.iter().filter_map(explain).collect();
                if uses.len() * 3 >= messages.len() * 2 {
                    links.entry((*outlet, to)).or_default().extend(uses);
                }
            }
        }
        let mut links: Vec<_> =
            links.into_iter().filter(|(((_, from), to), uses)| self.is_convincing(*from, *to, uses)).collect();
        links.sort_by_key(|(((_, from), _), uses)| std::cmp::Reverse((uses.len(), *from)));
        for (((_, from), to), uses) in links {
            let target = to..to + self.format.width();
            for (index, reply, _) in uses {
                let send = &mut self.dialogue.sends[index];
                if send.is_plain(&target) && send.references.len() < MAX_FIELDS {
                    send.refer(Reference::new(reply, from, target.clone()));
                }
            }
        }
    }

    /// The places that give a new value each time, and not one of the request's own.
    fn outlets(&self) -> BTreeMap<Outlet, Given> {
        let Dialogue { sends, replies, .. } = &*self.dialogue;
        let request = |reply: usize| reply.checked_sub(1).map(|index| &sends[index]);
        let mut outlets: BTreeMap<Outlet, Given> = BTreeMap::new();
        for (reply, bytes) in replies.iter().enumerate().take(sends.len().min(HANDLE_MESSAGES)) {
            let words = self.origins[reply].windows(self.format.width()).take(HANDLE_SEARCH).enumerate();
            for (from, _) in words.filter(|(_, free)| !free.contains(&false)) {
                let given = self
                    .read(bytes, from)
                    .filter(|value| !is_before_text(bytes, from + self.format.width(), *value))
                    .map(|value| (value, reply));
                outlets.entry((request(reply).map(Send::message_type), from)).or_default().extend(given);
            }
        }
        let is_asked = |&(value, reply): &(u64, usize), at: usize| {
            request(reply).is_some_and(|send| {
                // The low byte of the type or of a length equals a handle by chance.
                let is_field = send
                    .fields
                    .iter()
                    .any(|field| field.range().contains(&at) && !matches!(field.kind, Kind::Header(Role::Counter, _)));
                !is_field && self.read(&send.bytes, at) == Some(value)
            })
        };
        outlets.retain(|_, given| {
            let distinct = given.iter().map(|(value, _)| value).collect::<HashSet<_>>().len();
            let is_echo = (0..HANDLE_SEARCH).any(|at| given.iter().all(|one| is_asked(one, at)));
            !is_echo && (given.len() == 1 || distinct > 1 && distinct * 2 >= given.len())
        });
        // One value that answers messages of other types too is a status, not a handle.
        let all = outlets.clone();
        outlets.retain(|(message_type, from), given| {
            let is_twin = |((other_type, place), other): (&Outlet, &Given)| {
                other_type != message_type && place == from && other.iter().all(|(value, _)| *value == given[0].0)
            };
            given.len() > 1 || !all.iter().any(is_twin)
        });
        outlets
    }

    fn is_convincing(&self, from: usize, to: usize, uses: &[Use]) -> bool {
        let Some(&(message, reply, value)) = uses.first() else { return false };
        let varies = uses.iter().any(|(_, _, other)| *other != value);
        let ends_reply = from + self.format.width() == self.dialogue.replies[reply].len();
        let begins_body = self.dialogue.sends[message].content(Owner::Body, &Framing::Writes).start == to;
        // A magic number or a version is at one place in all that either side writes.
        let mut replies = self.dialogue.replies.iter().filter(|reply| !reply.is_empty());
        let is_constant = from == to
            && (from < 4 || replies.clone().count() > 2)
            && replies.all(|reply| self.read(reply, from) == Some(value))
            && self.dialogue.sends.iter().all(|send| self.read(&send.bytes, to) == Some(value));
        match self.format.width() {
            _ if is_constant => false,
            1 => ends_reply && (varies || uses.len() >= 2),
            2 => varies || value >= 1 << 12 || ends_reply && (value > 255 || uses.len() >= 2),
            _ if value >= 1 << 16 => varies || ends_reply,
            _ => varies || value > 2 || uses.len() >= 2 || ends_reply && begins_body,
        }
    }
}
