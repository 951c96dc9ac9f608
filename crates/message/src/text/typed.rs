//! The text of a decoded message, for any codec: `Open { mode: READ|WRITE, path: "a", file: 3 from reply 1 at 8 }`.

use std::collections::HashMap;

use super::print::{self, quoted};
use super::{Parsed, Tokens, message};
use crate::check::{MAX_DESCRIPTORS, MAX_MESSAGE_BYTES, at_most};
use crate::codec::{Item, MAX_DEPTH, Origin, Purpose, Style, Symbol, Tree, Value};
use crate::sequence::Send;
use crate::spoken::Speaker;

const LONGEST_QUOTED: usize = 72;
const MOST_NODES: usize = 1 << 17;

/// A speaker that follows a sequence as its text is written or read.
pub(super) struct Scribe {
    pub speaker: Speaker,
    symbols: HashMap<String, Symbol>,
    forms: HashMap<Symbol, usize>,
    pub tree: Tree,
    /// For each node that was read, its place in the text.
    places: Vec<usize>,
}

impl Scribe {
    pub fn new(speaker: Speaker) -> Self {
        let names = speaker.codec.names().iter().zip(0..).skip(1);
        // Letter case matters only where two names differ in nothing else.
        let lowered = names.clone().map(|(name, symbol)| (name.to_ascii_lowercase(), symbol));
        let symbols = lowered.chain(names.map(|(name, symbol)| (name.clone(), symbol))).collect();
        let forms = speaker.codec.forms().iter().enumerate().map(|(index, form)| (form.name, index)).collect();
        Self { speaker, symbols, forms, tree: Tree::default(), places: Vec::new() }
    }

    /// The words of a message with its descriptors, if they read back as just that message.
    pub fn message(&mut self, send: &Send) -> Option<Vec<String>> {
        self.speaker.objects.connection = send.connection;
        self.speaker.read(send, &mut self.tree).ok()?;
        let mut words = Vec::new();
        value(&self.speaker, self.tree.item(0), String::new(), &mut words, 0);
        words.extend(self.tree.descriptors[self.tree.unclaimed.clone()].iter().flat_map(print::descriptor));
        let (text, mut again) = (words.join(" "), Send::new(Vec::new()));
        let tokens = &mut Tokens::new(text.as_bytes());
        self.read(tokens, self.form_before(tokens)?, &mut again).ok()?;
        let is_same =
            (&again.bytes, &again.references, &again.descriptors) == (&send.bytes, &send.references, &send.descriptors);
        (is_same && tokens.is_at_end()).then_some(words)
    }

    fn lookup(&self, word: &str) -> Option<Symbol> {
        self.symbols.get(word).or_else(|| self.symbols.get(&word.to_ascii_lowercase())).copied()
    }

    /// The form whose name is next, if the message is a decoded one.
    pub fn form_before(&self, tokens: &Tokens) -> Option<usize> {
        self.forms.get(&self.lookup(tokens.word())?).copied()
    }

    pub fn read(&mut self, tokens: &mut Tokens, form: usize, send: &mut Send) -> Parsed<()> {
        self.tree.clear();
        self.places.clear();
        self.speaker.objects.connection = send.connection;
        let start = tokens.place();
        self.value(tokens, 0, 0)?;
        let claimed = self.tree.descriptors.len();
        while self.tree.descriptors.len() <= MAX_DESCRIPTORS && tokens.take("descriptor") {
            self.tree.descriptors.push(message::descriptor(tokens)?);
        }
        self.tree.unclaimed = claimed..self.tree.descriptors.len();
        at_most(self.tree.descriptors.len(), MAX_DESCRIPTORS, "descriptors")
            .map_err(|fault| tokens.error_at(start, format!("this makes a message with {fault}")))?;
        self.speaker.encode(form, &self.tree, send).map_err(|mismatch| {
            tokens.error_at(self.places.get(mismatch.at).copied().unwrap_or(start), self.speaker.explain(&mismatch))
        })
    }

    fn symbol(&self, tokens: &mut Tokens, what: &str) -> Parsed<Symbol> {
        let symbol = self.lookup(tokens.word()).ok_or_else(|| tokens.expected(what))?;
        tokens.skip(tokens.word().len());
        Ok(symbol)
    }

    fn value(&mut self, tokens: &mut Tokens, name: Symbol, depth: usize) -> Parsed<()> {
        let index = self.tree.next_index();
        if depth > MAX_DEPTH
            || index > MOST_NODES
            || self.tree.data.len() > MAX_MESSAGE_BYTES
            || self.tree.descriptors.len() > MAX_DESCRIPTORS
        {
            return Err(tokens.expected("a smaller message, or less nesting"));
        }
        self.places.push(tokens.place());
        let is_name = tokens.word().starts_with(|first: char| first.is_ascii_alphabetic() || first == '_');
        let is_keyword = ["none", "descriptor", "from"].iter().any(|word| tokens.word() == *word)
            && !b"({[".iter().any(|opening| tokens.is_word_before(*opening));
        let label =
            if is_name && !is_keyword { self.symbol(tokens, "a value, or a name that the protocol has")? } else { 0 };
        self.tree.open(name, label, Value::None);
        let value = if tokens.take("{") {
            while !tokens.take("}") {
                let name = self.symbol(tokens, "the name of a field, or `}`")?;
                tokens.require(":")?;
                self.value(tokens, name, depth + 1)?;
                tokens.take(",");
            }
            Value::Record
        } else if tokens.take("[") {
            while !tokens.take("]") {
                self.value(tokens, 0, depth + 1)?;
                tokens.take(",");
            }
            ANY_LIST
        } else if label == 0 {
            self.scalar(tokens, index)?
        } else if tokens.take("(") {
            let value = self.scalar(tokens, index)?;
            tokens.require(")").map(|()| value)?
        } else if tokens.is_before("|") {
            self.flags(tokens, index)?
        } else {
            Value::None
        };
        self.tree.close(index).value = value;
        Ok(())
    }

    /// `A|B` is a list of labels.
    fn flags(&mut self, tokens: &mut Tokens, index: usize) -> Parsed<Value> {
        let (mut label, mut place) = (std::mem::take(&mut self.tree.nodes[index].label), self.places[index]);
        loop {
            self.tree.open(0, label, Value::None);
            self.places.push(place);
            if self.tree.next_index() > MOST_NODES || !tokens.take("|") {
                return Ok(ANY_LIST);
            }
            place = tokens.place();
            label = self.symbol(tokens, "the name of a flag")?;
        }
    }

    fn scalar(&mut self, tokens: &mut Tokens, index: usize) -> Parsed<Value> {
        let start = self.tree.data.len();
        let string = |data: &Vec<u8>| Value::String {
            start: start as u32,
            len: (data.len() - start) as u32,
            style: Style::Bytes,
        };
        let value = if tokens.take("none") || tokens.is_before("from") {
            Value::None
        } else if tokens.take("descriptor") {
            self.tree.descriptors.push(message::descriptor(tokens)?);
            Value::Descriptor(self.tree.descriptors.len() as u32 - 1)
        } else if tokens.is_before("\"") {
            tokens.string(&mut self.tree.data)?;
            string(&self.tree.data)
        } else if tokens.take("<") {
            while message::plain(tokens, &mut self.tree.data)? {}
            tokens.require(">")?;
            string(&self.tree.data)
        } else if tokens.word().starts_with(|first: char| first.is_ascii_digit() || first == '-') {
            Value::Integer { signed: tokens.word().starts_with('-'), value: tokens.signed()?, bits: 64 }
        } else {
            return Err(tokens.expected("a number, a string, bytes in `< >`, a name, `{`, `[`, `descriptor` or `none`"));
        };
        if !tokens.is_word_before(b':') && tokens.take("from") {
            tokens.require("reply")?;
            let reply = tokens.number()?;
            let from = if !tokens.is_word_before(b':') && tokens.take("at") { Some(tokens.number()?) } else { None };
            self.tree.nodes[index].origin = Some(Origin { reply, from });
        }
        Ok(value)
    }
}

const ANY_LIST: Value = Value::List { element: 0, least: 0, most: u32::MAX };

/// Appends the words of a node, the first of them after `before`.
pub(super) fn value(speaker: &Speaker, item: Item, mut before: String, words: &mut Vec<String>, depth: usize) {
    let label = speaker.name(item.label);
    before += label;
    let brackets = match item.value {
        Value::Record => ["{", "}"],
        Value::List { .. } => ["[", "]"],
        Value::None if !label.is_empty() => return words.push(before),
        _ => {
            let mut own = scalar(speaker, item);
            if let Some(Origin { reply, from: Some(from) }) = item.origin {
                own.push(format!("from reply {reply} at {from}"));
            }
            let (open, close) = if label.is_empty() { ("", "") } else { ("(", ")") };
            own[0].insert_str(0, &(before + open));
            own.last_mut().into_iter().for_each(|last| *last += close);
            return words.extend(own);
        }
    };
    words.push(format!("{before}{}{}", if label.is_empty() { "" } else { " " }, brackets[0]));
    for (index, child) in item.children().enumerate().filter(|_| depth < MAX_DEPTH) {
        words.last_mut().into_iter().filter(|_| index > 0).for_each(|last| last.push(','));
        let name = if item.value == Value::Record { format!("{}: ", speaker.name(child.name)) } else { String::new() };
        value(speaker, child, name, words, depth + 1);
    }
    match words.last_mut().filter(|_| item.size == 1) {
        Some(last) => *last += brackets[1],
        None => words.push(brackets[1].into()),
    }
}

/// One word at least.
fn scalar(speaker: &Speaker, item: Item) -> Vec<String> {
    let word = match item.value {
        Value::Integer { value, signed, .. } => {
            let names = if item.label == 0 && item.origin.is_none() { speaker.codec.spell(&item) } else { Vec::new() };
            let names: Vec<_> = names.into_iter().map(|name| speaker.name(name)).collect();
            // These would be read as something else.
            let is_spelt = !names.is_empty() && !["none", "descriptor", "from"].contains(&names[0]);
            match value {
                _ if is_spelt => names.join("|"),
                _ if signed => (value as i64).to_string(),
                0x1_0000.. if !matches!(item.purpose, Purpose::Counter { .. }) => format!("{value:#x}"),
                _ => value.to_string(),
            }
        }
        Value::String { style, .. } => {
            let content = item.string().unwrap_or_default();
            if content.len() <= LONGEST_QUOTED && !matches!(style, Style::Bytes | Style::Fixed) {
                return vec![quoted(content)];
            }
            let mut words = vec!["<".into()];
            print::plain(&mut words, content, true);
            words.push(">".into());
            return words;
        }
        Value::Descriptor(index) => {
            return item.tree.descriptors.get(index as usize).map_or(vec!["none".into()], print::descriptor);
        }
        _ => "none".into(),
    };
    vec![word]
}
