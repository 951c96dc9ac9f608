//! Formats that describe their own structure but come with no schema. Recorded messages stand in for one.

mod json;
mod json_text;
mod protobuf;

use std::collections::HashMap;
use std::marker::PhantomData;
use std::ops::Range;

use ipcsnap_message::codec::{Codec, Context, Dice, Form, Item, Mismatch, Symbol, Tree, Value, Wire};
pub use json::Json;
pub use protobuf::Protobuf;

use crate::envelope::Envelope;
use crate::lines::lines;
use crate::traffic::{Traffic, all_messages};

const MOST_SAMPLES: usize = 64;
const LARGEST_SAMPLE: usize = 2048;
/// The label of the root of every tree: the first of a syntax's names.
const MESSAGE: Symbol = 1;
/// Types from this one up stand for a place in the samples, such as the value of one key.
const FIRST_PLACE: u32 = 16;

pub trait Syntax: Send + Sync + Sized + 'static {
    const NAME: &str;
    const NAMES: &[&str];
    /// The framing where no recording shows one.
    const USUAL_FRAMING: &str;

    /// Adds the fields of the root. The content runs from `start` to the end of `bytes`.
    fn decode(bytes: &[u8], start: usize, places: &mut Places, tree: &mut Tree) -> Result<(), Mismatch>;

    /// Adds the value whose bytes are `example`, which [`Places::saw`] was given.
    fn decode_example(example: &[u8], places: &mut Places, tree: &mut Tree);

    fn encode(root: Item, wire: &mut Wire) -> Result<(), Mismatch>;

    /// Adds a new value. A `ty` below [`FIRST_PLACE`] is the syntax's own, and 0 asks for the fields of a root.
    fn invent(ty: u32, known: &Examples, dice: &mut Dice, tree: &mut Tree);

    /// Whether these contents, all of which decode, are unlikely to do so by chance.
    fn is_convincing(contents: &[&[u8]]) -> bool;

    fn sample_to_text(sample: &[u8]) -> String;

    fn sample_from_text(text: &str) -> Option<Vec<u8>>;
}

/// The values that the samples have at each place.
#[derive(Default)]
pub struct Examples {
    index: HashMap<Vec<u8>, u32>,
    /// A place's name, and the bytes of its values.
    places: Vec<(Vec<u8>, Vec<Vec<u8>>)>,
}

/// Decoding notes the places of samples, and looks up those of all other messages.
pub enum Places<'a> {
    Noting(&'a mut Examples),
    Known(&'a Examples),
}

impl Places<'_> {
    /// The type for a value at the place with this name.
    fn saw(&mut self, place: &[u8], value: &[u8]) -> Option<u32> {
        match self {
            Self::Known(examples) => examples.index.get(place).copied(),
            Self::Noting(Examples { index, places }) => {
                let ty = *index.entry(place.to_vec()).or_insert_with(|| {
                    places.push((place.to_vec(), Vec::new()));
                    FIRST_PLACE + places.len() as u32 - 1
                });
                places[(ty - FIRST_PLACE) as usize].1.push(value.to_vec());
                Some(ty)
            }
        }
    }
}

pub struct Sampled<S> {
    name: String,
    source: String,
    envelope: Envelope,
    samples: Vec<Vec<u8>>,
    examples: Examples,
    names: Vec<String>,
    forms: [Form; 1],
    syntax: PhantomData<S>,
}

/// An envelope with its name, and what the sender put into it.
type Unwrapped<'a> = ((&'static str, Envelope), Vec<&'a [u8]>);

impl<S: Syntax> Sampled<S> {
    pub fn new(name: &str, source: &str) -> Result<Self, String> {
        let named =
            |name: &str| Envelope::NAMES.iter().find(|known| known.0.eq_ignore_ascii_case(name)).map(|known| known.1);
        let (mut envelope, mut samples) = (named(S::USUAL_FRAMING).unwrap_or(Envelope::Bare), Vec::new());
        let mut examples = Examples::default();
        for mut line in lines(source) {
            match line.word().to_ascii_lowercase().as_str() {
                "codec" => _ = line.word(),
                "framing" => {
                    let all = || Envelope::NAMES.map(|(name, _)| name).join(", ");
                    envelope = named(line.word()).ok_or_else(|| line.expected(&format!("one of {}", all())))?;
                }
                "sample" => {
                    let sample = S::sample_from_text(line.rest()).ok_or_else(|| line.expected("hexadecimal bytes"))?;
                    let decoded = S::decode(&sample, 0, &mut Places::Noting(&mut examples), &mut Tree::default());
                    decoded
                        .map_err(|error| line.expected(&format!("{} at byte {} of it", error.expected, error.at)))?;
                    samples.push(sample);
                }
                _ => return Err(line.expected("`framing` or `sample`")),
            }
            line.finish()?;
        }
        let names = S::NAMES.iter().map(|name| name.to_string()).collect();
        let forms = [Form { name: MESSAGE, weight: Form::USUAL_WEIGHT, ..Form::default() }];
        Ok(Self {
            name: name.into(),
            source: source.into(),
            envelope,
            samples,
            examples,
            names,
            forms,
            syntax: PhantomData,
        })
    }

    /// The contents of the messages in `streams`, if they all decode.
    fn contents(envelope: Envelope, streams: &[Vec<u8>]) -> Option<Vec<&[u8]>> {
        let (none, mut tree) = (Examples::default(), Tree::default());
        let messages = all_messages(streams, |bytes| envelope.frame(bytes))?.into_iter();
        messages
            .map(|message| {
                let content = &message[envelope.open(message).ok()?];
                tree.clear();
                S::decode(content, 0, &mut Places::Known(&none), &mut tree).ok().map(|()| content)
            })
            .collect()
    }

    /// Finds the envelope in which all that the sender wrote decodes.
    fn unwrap<'a>(traffic: &'a Traffic) -> Option<Unwrapped<'a>> {
        let mut possible =
            Envelope::NAMES.into_iter().filter(|one| one.1 != Envelope::Bare || traffic.transport.packets);
        possible.find_map(|one| Some((one, Self::contents(one.1, &traffic.sent).filter(|all| !all.is_empty())?)))
    }

    pub fn recognises(traffic: &Traffic) -> bool {
        let Some(((_, envelope), mut contents)) = Self::unwrap(traffic) else { return false };
        Self::contents(envelope, &traffic.received).is_some_and(|replies| {
            contents.extend(replies);
            S::is_convincing(&contents)
        })
    }

    /// `framing` is for when the recording shows none.
    pub fn describe(traffic: &Traffic, framing: &str) -> String {
        let (framing, contents) = Self::unwrap(traffic).map_or((framing, Vec::new()), |((name, _), all)| (name, all));
        let mut samples: Vec<&[u8]> = Vec::new();
        for content in contents.into_iter().filter(|content| content.len() <= LARGEST_SAMPLE) {
            if samples.len() < MOST_SAMPLES && !samples.contains(&content) {
                samples.push(content);
            }
        }
        let lines = samples.iter().map(|sample| format!("sample {}\n", S::sample_to_text(sample)));
        format!("codec {}\nframing {framing}\n{}", S::NAME, String::from_iter(lines))
    }

    fn decode_content(&self, bytes: &[u8], content: Range<usize>, tree: &mut Tree) -> Result<usize, Mismatch> {
        let root = tree.open(0, MESSAGE, Value::Record);
        S::decode(&bytes[..content.end], content.start, &mut Places::Known(&self.examples), tree)?;
        tree.close(root);
        Ok(0)
    }
}

impl<S: Syntax> Codec for Sampled<S> {
    fn name(&self) -> &str {
        &self.name
    }

    fn source(&self) -> &str {
        &self.source
    }

    fn names(&self) -> &[String] {
        &self.names
    }

    fn forms(&self) -> &[Form] {
        &self.forms
    }

    fn frame(&self, bytes: &[u8], _from_sender: bool) -> Option<usize> {
        self.envelope.frame(bytes).filter(|_| self.envelope != Envelope::Bare)
    }

    fn decode(&self, message: &[u8], _context: &Context, tree: &mut Tree) -> Result<usize, Mismatch> {
        self.decode_content(message, self.envelope.open(message)?, tree)
    }

    fn encode(&self, _form: usize, root: Item, wire: &mut Wire) -> Result<(), Mismatch> {
        self.envelope.wrap(wire, |wire| S::encode(root, wire))
    }

    fn generate(&self, _form: usize, dice: &mut Dice, tree: &mut Tree) {
        match dice.choose(self.samples.iter()) {
            // It decoded when it was read.
            Some(sample) => _ = self.decode_content(sample, 0..sample.len(), tree),
            None => {
                let root = tree.open(0, MESSAGE, Value::Record);
                S::invent(0, &self.examples, dice, tree);
                tree.close(root);
            }
        }
    }

    fn generate_value(&self, ty: u32, dice: &mut Dice, tree: &mut Tree) {
        let index = tree.next_index();
        match ty.checked_sub(FIRST_PLACE).and_then(|place| self.examples.places.get(place as usize)) {
            Some((_, values)) if !dice.one_in(3) => {
                S::decode_example(dice.pick::<Vec<u8>>(values), &mut Places::Known(&self.examples), tree);
            }
            _ => S::invent(ty, &self.examples, dice, tree),
        }
        if ty >= FIRST_PLACE {
            tree.node_mut(index).ty = ty;
        }
    }
}

fn any_list(element: u32) -> Value {
    Value::List { element, least: 0, most: 4096 }
}
