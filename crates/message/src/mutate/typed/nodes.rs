//! Changes to the tree of one message.

use std::ops::Range;

use super::Typed;
use crate::codec::{Dice, Node, Purpose, Style, Usage, Value};
use crate::mutate::strings::{ODD_PATHS, ODD_STRINGS};
use crate::mutate::values::{edge_value, nudged};
use crate::mutate::{LONGEST_MESSAGE, Mutator};
use crate::sequence::{Send, Sequence, Step};

/// No change takes a message past this many.
const MOST_NODES: usize = 2048;

/// How much a change to a node is worth.
fn appeal(node: &Node, is_root: bool) -> usize {
    match (node.purpose, node.value) {
        (Purpose::Counter { .. }, _) => 1,
        (Purpose::Handle { usage: Usage::Creates, .. }, _) => 1,
        (Purpose::Handle { .. }, _) => 8,
        (_, Value::Record) if is_root => 1,
        (_, Value::Record | Value::None) if node.ty == 0 => 0,
        (_, Value::Record) if node.label == 0 => 3,
        (_, Value::String { style: Style::Name, .. }) => 6,
        (_, Value::String { .. }) => 24,
        _ => 16,
    }
}

impl Mutator {
    /// Whether the message changed; `None` if it does not decode, and has only bytes to change.
    pub(super) fn change_typed(
        &mut self,
        typed: &mut Typed,
        out: &mut Sequence,
        index: usize,
        donor: &Sequence,
    ) -> Option<bool> {
        let (earlier, later) = out.steps.split_at_mut(index);
        let send = later.first_mut()?.send_mut()?;
        let form = typed.speaker.form_of(send)?;
        typed.speaker.decode(send, Some(form), &mut typed.tree).ok()?;
        Some(self.change_tree(typed, form, send, earlier, donor).is_some())
    }

    fn change_tree(
        &mut self,
        typed: &mut Typed,
        form: usize,
        send: &mut Send,
        earlier: &[Step],
        donor: &Sequence,
    ) -> Option<()> {
        let weights = typed.tree.nodes.iter().enumerate().map(|(index, node)| appeal(node, index == 0));
        let total = weights.sum();
        let around = Around { send, earlier, donor };
        let is_descriptor = (0..4).find_map(|_| {
            let mut draw = self.dice.below(total) as isize;
            let node = typed.tree.nodes.iter().enumerate().position(|(index, node)| {
                draw -= appeal(node, index == 0) as isize;
                draw < 0
            })?;
            if matches!(typed.tree.nodes[node].value, Value::Descriptor(_)) {
                return Some(true);
            }
            self.change_node(typed, node, &around).map(|()| false)
        })?;
        if is_descriptor {
            return self.change_descriptors(send);
        }
        self.encode_tree(typed, form, send, true)
    }

    /// Replaces `range` of a message with the scratch bytes, if it lies in one of the codec's strings.
    pub(in crate::mutate) fn replace_in_string(&mut self, send: &mut Send, range: Range<usize>) -> Option<()> {
        let mut typed = self.typed.take()?;
        let replaced = self.replace_in_tree(&mut typed, send, range);
        self.typed = Some(typed);
        replaced
    }

    fn replace_in_tree(&mut self, typed: &mut Typed, send: &mut Send, range: Range<usize>) -> Option<()> {
        let form = typed.speaker.form_of(send)?;
        typed.speaker.decode(send, Some(form), &mut typed.tree).ok()?;
        let (index, part) = typed.tree.nodes.iter().enumerate().find_map(|(index, node)| {
            let Value::String { start, len, style } = node.value else { return None };
            let text = &typed.tree.data[start as usize..][..len as usize];
            let mut starts = range.end.saturating_sub(text.len())..=range.start;
            let at =
                starts.find(|&at| style != Style::Fixed && !text.is_empty() && send.bytes[at..].starts_with(text))?;
            Some((index, range.start - at..range.end - at))
        })?;
        self.splice_string(typed, index, part);
        self.encode_tree(typed, form, send, false)
    }

    /// Puts the scratch bytes in the place of a part of a string.
    fn splice_string(&mut self, typed: &mut Typed, index: usize, replaced: Range<usize>) {
        let (node, data) = (&mut typed.tree.nodes[index], &mut typed.tree.data);
        let Value::String { start, len, style } = node.value else { return };
        let (old, start) = (start as usize..(start + len) as usize, data.len());
        data.extend_from_within(old.start..old.start + replaced.start);
        data.extend_from_slice(&self.scratch);
        data.extend_from_within(old.start + replaced.end..old.end);
        (node.value, node.origin) =
            (Value::String { start: start as u32, len: (data.len() - start) as u32, style }, None);
    }

    fn encode_tree(&mut self, typed: &mut Typed, form: usize, send: &mut Send, may_falsify: bool) -> Option<()> {
        let mut new = self.rearranger.spare();
        (new.connection, new.wait) = (send.connection, send.wait);
        let is_encoded = typed.speaker.encode(form, &typed.tree, &mut new).is_ok();
        let fits = is_encoded
            && new.size() <= self.room + send.size()
            && new.bytes.len() <= LONGEST_MESSAGE.max(send.bytes.len());
        if fits {
            may_falsify.then(|| self.falsify_derived(typed, &mut new));
            keep_inner_references(send, &mut new);
            self.room = self.room + send.size() - new.size();
            std::mem::swap(send, &mut new);
        }
        self.rearranger.recycle(Some(Step::Send(new)));
        fits.then_some(())
    }

    /// Now and then makes a count or a checksum wrong. Lengths are marked, so that changes to bytes do that to them.
    fn falsify_derived(&mut self, typed: &Typed, send: &mut Send) -> Option<()> {
        let derived = &typed.speaker.derived;
        (!derived.is_empty() && self.dice.one_in(16)).then_some(())?;
        let (at, format) = *self.dice.pick(derived);
        let (old, width) = format.read(&send.bytes[at..])?;
        let value =
            if self.dice.one_in(2) { nudged(&mut self.dice, old) } else { edge_value(&mut self.dice, format.max()) };
        let encoded = format.encode(value);
        if encoded.len() == width {
            send.bytes[at..at + width].copy_from_slice(&encoded);
        }
        Some(())
    }

    fn change_node(&mut self, typed: &mut Typed, index: usize, around: &Around) -> Option<()> {
        let node = typed.tree.nodes[index];
        if let Purpose::Handle { resource, .. } = node.purpose {
            around.follow(typed);
            return self.change_handle(typed, index, resource);
        }
        // A message with little else to change must not get a wrong counter each time.
        (node.purpose == Purpose::Plain || self.dice.one_in(8)).then_some(())?;
        let is_name = matches!(node.value, Value::String { style: Style::Name, .. });
        let choice = self.dice.below(16);
        match node.value {
            Value::Record | Value::None => return self.regenerate(typed, index, around),
            Value::List { element, least, most } => {
                return self.change_list(typed, index, element, least..most, around);
            }
            _ if choice < 2 => self.borrow_value(typed, index, around)?,
            _ if node.ty != 0 && node.purpose == Purpose::Plain && choice < if is_name { 13 } else { 5 } => {
                return self.regenerate(typed, index, around);
            }
            Value::Integer { value, bits, signed } => {
                let unused = 64 - bits.clamp(1, 64);
                let max = u64::MAX >> unused;
                let new = match self.dice.below(8) {
                    0 => value ^ 1 << self.dice.below(bits.into()),
                    _ => self.other_value(around.send, value & max, max),
                };
                let value = if signed { ((new << unused) as i64 >> unused) as u64 } else { new & max };
                typed.tree.nodes[index].value = Value::Integer { value, bits, signed };
            }
            Value::String { start, len, style } => {
                let old = &typed.tree.data[start as usize..][..len as usize];
                let replaced = self.change_text(old, style, around.send.bytes.len());
                self.splice_string(typed, index, replaced);
            }
            Value::Descriptor(_) => return None,
        }
        typed.tree.nodes[index].origin = None;
        Some(())
    }

    /// Gives the part of `old` that the scratch bytes replace.
    fn change_text(&mut self, old: &[u8], style: Style, message: usize) -> Range<usize> {
        self.scratch.clear();
        let (all, inside) = (0..old.len(), self.dice.below(old.len()));
        let (poking, resizing) = match style {
            Style::Fixed => (8, 8),
            Style::Bytes => (3, 7),
            _ => (1, 3),
        };
        let choice = self.dice.below(8);
        if choice < poking && !old.is_empty() {
            let width = if matches!(style, Style::Bytes | Style::Fixed) { 1 << self.dice.below(4) } else { 1 };
            let place = inside / width * width..old.len().min(inside / width * width + width);
            let value = if self.dice.one_in(2) {
                self.dice.word()
            } else {
                edge_value(&mut self.dice, u64::MAX >> (64 - 8 * width))
            };
            self.scratch.extend_from_slice(&value.to_le_bytes()[..place.len()]);
            return place;
        }
        if choice < resizing {
            let size = self.other_size(old.len(), message.max(old.len()));
            self.fill_scratch(
                if old.is_empty() && style != Style::Bytes { b"a" } else { old },
                size.saturating_sub(old.len()),
            );
            return size.min(old.len())..old.len();
        }
        let odd = if style == Style::Path && self.dice.chance(3, 4) { ODD_PATHS } else { ODD_STRINGS };
        let word = self.dictionary.word(&mut self.dice).filter(|_| self.dice.one_in(3));
        self.scratch.extend_from_slice(word.unwrap_or_else(|| self.dice.pick::<&[u8]>(odd)));
        if self.dice.one_in(5) {
            let count = self.scratch.len() * self.dice.magnitude(256);
            self.repeat_scratch(count);
        }
        let at = *self.dice.pick(&[0, old.len(), inside]);
        if self.dice.one_in(2) { all } else { at..at }
    }

    /// Takes the value of a like field of another message: so one comes to name what another made.
    fn borrow_value(&mut self, typed: &mut Typed, index: usize, around: &Around) -> Option<()> {
        let steps = if self.dice.one_in(2) { around.earlier } else { &around.donor.steps };
        let source = self.dice.choose(steps.iter().filter_map(Step::send))?;
        typed.speaker.decode(source, Some(typed.speaker.form_of(source)?), &mut typed.other).ok()?;
        let own = typed.tree.nodes[index];
        let alike = typed
            .other
            .nodes
            .iter()
            .filter(|node| std::mem::discriminant(&node.value) == std::mem::discriminant(&own.value));
        let namesake = self.dice.choose(alike.clone().filter(|node| (node.name, node.label) == (own.name, own.label)));
        typed.tree.nodes[index].value = match (own.value, namesake.or_else(|| self.dice.choose(alike))?.value) {
            (Value::Integer { bits, signed, .. }, Value::Integer { value, .. }) => {
                Value::Integer { value, bits, signed }
            }
            (Value::String { style, .. }, Value::String { start, len, .. }) => {
                let own_start = typed.tree.data.len() as u32;
                typed.tree.data.extend_from_slice(&typed.other.data[start as usize..][..len as usize]);
                Value::String { start: own_start, len, style }
            }
            _ => return None,
        };
        Some(())
    }

    /// Adds a value of type `ty` after the tree, for a graft.
    fn grow(&mut self, typed: &mut Typed, ty: u32, around: &Around) -> Option<usize> {
        let first = typed.tree.nodes.len();
        (ty != 0 && first < MOST_NODES).then_some(())?;
        typed.speaker.codec.generate_value(ty, &mut self.dice, &mut typed.tree);
        if typed.tree.nodes[first..].iter().any(|node| node.purpose != Purpose::Plain) {
            around.follow(typed);
            self.choose_handles(typed, first);
        }
        (typed.tree.nodes.len() > first).then_some(first)
    }

    fn regenerate(&mut self, typed: &mut Typed, index: usize, around: &Around) -> Option<()> {
        let old = typed.tree.nodes[index];
        let first = self.grow(typed, old.ty, around)?;
        let new = &mut typed.tree.nodes[first];
        new.name = old.name;
        if index == 0 {
            new.label = old.label;
        }
        typed.tree.graft(index..index + old.size as usize, first, None);
        Some(())
    }

    /// `bounds` includes its end.
    fn change_list(
        &mut self,
        typed: &mut Typed,
        list: usize,
        element: u32,
        bounds: Range<u32>,
        around: &Around,
    ) -> Option<()> {
        let item = typed.tree.item(list);
        let (count, end, first) = (item.children().count(), list + item.size as usize, typed.tree.nodes.len());
        let (spare, room) = (count.saturating_sub(bounds.start as usize), (bounds.end as usize).saturating_sub(count));
        let place =
            |dice: &mut Dice| dice.choose(item.children()).map(|child| child.index..child.index + child.size as usize);
        let (one, other) = (place(&mut self.dice), place(&mut self.dice));
        let replaced = match (self.dice.below(8), one, other) {
            (0..=1, Some(one), _) if spare > 0 => {
                if spare == count && self.dice.one_in(4) {
                    list + 1..end
                } else {
                    one
                }
            }
            (2, Some(one), Some(other)) if one != other => {
                typed.tree.nodes.extend_from_within(other);
                one
            }
            (3..=4, Some(one), _) if room > 0 => {
                let size = |node: &Node| if let Value::String { len, .. } = node.value { 8 + len as usize } else { 8 };
                let bytes: usize = typed.tree.nodes[one.clone()].iter().map(size).sum();
                let most = room.min(MOST_NODES.saturating_sub(first) / one.len()).min(LONGEST_MESSAGE / bytes);
                let times = if self.dice.one_in(3) { self.dice.magnitude(300) } else { 1 };
                (0..times.min(most)).for_each(|_| typed.tree.nodes.extend_from_within(one.clone()));
                one.end..one.end
            }
            (_, one, _) if room > 0 => {
                self.grow(typed, element, around)?;
                let at = one.filter(|_| self.dice.one_in(2)).map_or(end, |one| one.start);
                at..at
            }
            _ => return self.regenerate(typed, list, around),
        };
        typed.tree.graft(replaced, first, Some(list));
        Some(())
    }
}

/// A reference to a part of a value is on no node. It stays if its bytes are where they were.
fn keep_inner_references(old: &Send, new: &mut Send) {
    for reference in &old.references {
        let target = reference.target();
        if new.bytes.get(target.clone()) == old.bytes.get(target.clone())
            && new.references.len() < old.references.len()
            && new.is_plain(&target)
        {
            new.refer(*reference);
        }
    }
}

/// The message being changed, as it still is, and where it may borrow from.
struct Around<'a> {
    send: &'a Send,
    earlier: &'a [Step],
    donor: &'a Sequence,
}

impl Around<'_> {
    /// Brings the speaker to the message. Few changes need that.
    fn follow(&self, typed: &mut Typed) {
        typed.speaker.follow(self.earlier);
        typed.speaker.objects.connection = self.send.connection;
    }
}
