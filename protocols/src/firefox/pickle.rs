//! The fields of a body. They carry no tags, so each is told by its padding and its looks.

use ipcsnap_message::codec::{Dice, Format, Item, Mismatch, Style, Symbol, Tree, Value, Wire};

use super::names::*;
use super::wire::{PADDING, Token, word};
use super::{Firefox, Role};

/// The one type of a field: any may take the place of any other.
pub const FIELD: u32 = 1;
/// The rest of a longer body is one string of bytes.
const MOST_FIELDS: usize = 768;

const TEXTS: [&str; 10] = [
    "a",
    "about:blank",
    "http://localhost/",
    "https://example.org/a?b#c",
    "file:///",
    "data:text/html,a",
    "text/plain",
    "en-US",
    "{}",
    "/",
];

fn is_padding(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == PADDING)
}

/// The units of a string that begins `bytes` with its length, and the size of it all.
fn string(bytes: &[u8], unit: usize) -> Option<(&[u8], usize)> {
    let end = 4 + word(bytes, 0) as usize * unit;
    let (text, padding) = (bytes.get(4..end)?, bytes.get(end..end.next_multiple_of(4))?);
    let is_letter = |unit: &[u8]| matches!(unit, [b' '..=b'~' | b'\n' | b'\r' | b'\t'] | [b' '..=b'~' | b'\n', 0]);
    let is_text = !text.is_empty() && is_padding(padding) && text.chunks(unit).all(is_letter);
    is_text.then_some((text, end + padding.len()))
}

fn label(tree: &mut Tree, label: Symbol) {
    let node = tree.node_mut(tree.next_index() - 1);
    (node.label, node.ty) = (label, FIELD);
}

impl Firefox {
    pub(super) fn decode_fields(&self, mut rest: &[u8], tree: &mut Tree) {
        for _ in 0..MOST_FIELDS {
            let Some(&[first, second, third, fourth]) = rest.first_chunk() else { break };
            if Token::read(rest, 0).is_some_and(|token| self.push_token(0, token, Role::Argument, tree).is_some()) {
                rest = &rest[8..];
                continue;
            }
            let (name, size) = if let Some((text, size)) = string(rest, 1) {
                tree.string(0, text, Style::Text);
                (TEXT, size)
            } else if let Some((text, size)) = string(rest, 2) {
                tree.string_with(0, Style::Text, |data| data.extend(text.iter().step_by(2)));
                (WIDE, size)
            } else if is_padding(&[second, third, fourth]) {
                tree.unsigned(0, first.into(), 8);
                (BYTE, 4)
            } else if is_padding(&[third, fourth]) {
                tree.unsigned(0, u16::from_le_bytes([first, second]).into(), 16);
                (SHORT, 4)
            } else {
                tree.unsigned(0, word(rest, 0).into(), 32);
                (0, 4)
            };
            label(tree, name);
            rest = &rest[size..];
        }
        if !rest.is_empty() {
            tree.string(0, rest, Style::Bytes);
            label(tree, BYTES);
        }
    }

    pub(super) fn encode_field(&self, field: Item, wire: &mut Wire) -> Result<(), Mismatch> {
        match field.label {
            0 => wire.integer(Format::U32Le, field.integer()?),
            BYTE => wire.bytes(&[field.integer()? as u8]),
            SHORT => wire.integer(Format::U16Le, field.integer()?),
            BYTES => wire.bytes(field.string()?),
            TEXT | WIDE => {
                let text = field.string()?;
                wire.integer(Format::U32Le, text.len() as u64);
                match field.label {
                    TEXT => wire.bytes(text),
                    _ => text.iter().for_each(|&letter| wire.bytes(&[letter, 0])),
                }
            }
            _ => self.encode_token(field, Role::Argument, wire)?,
        }
        wire.bytes(&[PADDING; 3][..wire.position().wrapping_neg() % 4]);
        Ok(())
    }
}

/// Most are zero, which is false, nothing, and the length of an empty string or array. Unions count from 1.
pub fn generate_field(dice: &mut Dice, tree: &mut Tree) {
    let name = dice.weighted(&[(0, 12), (TEXT, 2), (WIDE, 1)]);
    if name == 0 {
        let (small, any) = (dice.below(8) as u64, dice.word() >> 32 >> dice.below(32));
        tree.unsigned(0, dice.weighted(&[(0, 3), (1, 4), (small, 3), (any, 1)]), 32);
    } else {
        tree.string(0, dice.pick(&TEXTS).as_bytes(), Style::Text);
    }
    label(tree, name);
}

/// The body of a type that may never have been seen. What a handler leaves unread does no harm.
pub fn generate_fields(dice: &mut Dice, tree: &mut Tree) {
    let rarity = *dice.pick(&[2, 6, 16, 1000]);
    for _ in 0..*dice.pick(&[4, 12, 12, 24, 24, 64]) {
        if dice.one_in(rarity) {
            generate_field(dice, tree);
        } else {
            tree.unsigned(0, 0, 32).ty = FIELD;
        }
    }
}

pub const FIELDS_LIST: Value = Value::List { element: FIELD, least: 0, most: 4096 };
