//! Valid values, from a type alone.

use super::Description;
use super::model::*;
use crate::codec::{Dice, Purpose, Style, Symbol, Tree, Value};

/// Past this depth or this many nodes, only the simplest values are made.
const DEEPEST: usize = 6;
const MOST_NODES: usize = 96;

/// They are few, so that two messages often name the same thing.
const WORDS: [&str; 6] = ["a", "b", "name", "test", "key0", "example.Name"];
const PATHS: [&str; 6] = ["a", "b", "file.txt", "dir/a", "/tmp/a", "."];

pub(super) struct Generator<'a> {
    description: &'a Description,
    dice: &'a mut Dice,
    tree: &'a mut Tree,
    last_node: usize,
}

impl<'a> Generator<'a> {
    pub fn new(description: &'a Description, dice: &'a mut Dice, tree: &'a mut Tree) -> Self {
        Self { description, dice, last_node: tree.next_index() + MOST_NODES, tree }
    }

    pub fn value(&mut self, name: Symbol, ty: TypeId, depth: usize) {
        let (description, index) = (self.description, self.tree.next_index());
        let is_spent = depth > DEEPEST || index > self.last_node;
        let node = match description.types.get(ty as usize).unwrap_or(&Type::Pending) {
            Type::Pending => self.tree.push(name, Value::None),
            Type::Integer(integer) => {
                let value = self.integer(integer);
                self.tree.push(name, integer.node(value))
            }
            Type::Handle(resource, usage, _) => {
                let node = self.tree.push(name, Value::None);
                node.purpose = Purpose::Handle { resource: *resource, usage: *usage };
                node
            }
            Type::String(text) => self.tree.string_with(name, text.node_style(), |data| content(text, self.dice, data)),
            Type::Descriptor(descriptor) => self.tree.new_descriptor(name, descriptor.clone()),
            Type::Array(array) => {
                let count = match array.count {
                    Count::Fixed(count) => count as usize,
                    _ if is_spent => 0,
                    _ => (self.dice.magnitude(6) - usize::from(self.dice.one_in(2))).min(array.most as usize),
                };
                self.tree.open(name, 0, array.node());
                (0..count).for_each(|_| self.value(0, array.element, depth + 1));
                self.tree.close(index)
            }
            Type::Sized(_, inner) => return self.value(name, *inner, depth + 1),
            Type::Struct(_) => {
                self.record(name, 0, ty, depth);
                self.tree.close(index)
            }
            Type::Union(_, arms) => {
                let arm = description.simplest(arms).filter(|_| is_spent).unwrap_or_else(|| self.dice.pick(arms));
                self.record(name, arm.name, arm.layout, depth);
                self.tree.close(index)
            }
        };
        node.ty = ty;
    }

    fn record(&mut self, name: Symbol, label: Symbol, layout: TypeId, depth: usize) {
        self.tree.open(name, label, Value::Record);
        for member in &self.description.layout(layout).members {
            match member.rule {
                Rule::Free | Rule::Target | Rule::Tag(None) => self.value(member.name, member.ty, depth + 1),
                Rule::Counter(first) => self.tree.push(member.name, Value::None).purpose = Purpose::Counter { first },
                _ => {}
            }
        }
    }

    fn integer(&mut self, integer: &Integer) -> u64 {
        let dice = &mut *self.dice;
        let value = match &integer.domain {
            Domain::Enum(names) => dice.pick(names).1,
            Domain::Flags(names) => {
                let rarity = names.len().clamp(2, 4);
                names.iter().filter(|_| dice.one_in(rarity)).fold(0, |all, (_, flag)| all | flag)
            }
            Domain::Range(least, more) => least.wrapping_add(match dice.below(8) {
                0 => 0,
                1 => *more,
                2..=4 => dice.word().checked_rem(more.wrapping_add(1)).unwrap_or(0),
                _ => (dice.magnitude(1 << 12) as u64 - 1).min(*more),
            }),
            Domain::Any => match dice.below(16) {
                0..=2 => 0,
                3..=10 => dice.magnitude(16) as u64,
                11..=13 => dice.magnitude(256) as u64,
                14 => 1 << dice.below(13),
                _ if integer.signed => (dice.magnitude(64) as u64).wrapping_neg(),
                _ => dice.magnitude(1 << 16) as u64,
            },
        };
        integer.value(integer.raw(value))
    }
}

fn content(text: &Text, dice: &mut Dice, data: &mut Vec<u8>) {
    let start = data.len();
    if !text.examples.is_empty() {
        return data.extend_from_slice(dice.pick::<Vec<u8>>(&text.examples));
    }
    match (text.style, text.count) {
        (Style::Path, _) => data.extend_from_slice(dice.pick(&PATHS).as_bytes()),
        (Style::Bytes, count) => {
            let size = if let Count::Fixed(size) = count { size as usize } else { dice.magnitude(64) - 1 };
            data.resize(start + size, 0);
            if dice.chance(2, 3) {
                dice.fill(&mut data[start..]);
            }
        }
        _ => data.extend_from_slice(dice.pick(&WORDS).as_bytes()),
    }
    let ending = text.ending.first().filter(|_| text.count == Count::Open);
    let end = data[start..].iter().position(|byte| Some(byte) == ending).unwrap_or(usize::MAX);
    data.truncate(start + end.min(text.most as usize));
}
