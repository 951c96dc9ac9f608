//! The description language, which `docs/language.md` defines.

mod checksum;
mod decode;
mod encode;
mod extent;
mod generate;
mod model;
mod parse;

pub(crate) use checksum::Checksum;
use decode::Decoder;
use encode::Encoder;
use extent::Extent;
use generate::Generator;
use model::*;
pub use parse::{DescriptionError, Include, MAX_DESCRIPTION_BYTES};

use crate::codec::{
    Codec, Context, Dice, Form, Item, Mismatch, Node, Outlet, Resource, Symbol, Tree, Usage, Value, Wire,
};

/// A compiled description.
#[derive(Clone, Debug, Default)]
pub struct Description {
    name: String,
    /// With its includes in place and no comments, in printable ASCII.
    source: String,
    names: Vec<String>,
    types: Vec<Type>,
    /// One for each type.
    extents: Vec<Extent>,
    resources: Vec<Resource>,
    forms: Vec<Form>,
    /// For each form: its own struct, and that of its reply.
    layouts: Vec<(TypeId, Option<TypeId>)>,
    events: Vec<(Symbol, TypeId)>,
    handshake: Vec<usize>,
    /// The receiver's, then the sender's.
    frames: [Struct; 2],
    has_checksums: bool,
}

impl Description {
    /// A description that includes no other.
    pub fn parse(name: &str, text: &str) -> Result<Self, DescriptionError> {
        Self::compile(name, text.as_bytes(), &mut |_, _| Err("this description has no folder to look in".into()))
    }

    /// `name` is that of the file, for errors and for `include`.
    pub fn compile(name: &str, text: &[u8], include: &mut Include) -> Result<Self, DescriptionError> {
        parse::compile(name, text, include)
    }

    fn layout(&self, ty: TypeId) -> &Struct {
        static EMPTY: Struct = Struct { members: Vec::new(), measures: Vec::new() };
        if let Type::Struct(layout) = &self.types[ty as usize] { layout } else { &EMPTY }
    }

    /// The arm by which a union that contains itself comes to an end.
    fn simplest<'a>(&self, arms: &'a [Arm]) -> Option<&'a Arm> {
        arms.iter().min_by_key(|arm| self.extents[arm.layout as usize].values)
    }

    fn messages(&self) -> impl Iterator<Item = (Symbol, TypeId)> {
        self.forms.iter().zip(&self.layouts).map(|(form, (layout, _))| (form.name, *layout))
    }

    fn replies(&self, forms: std::ops::Range<usize>) -> impl Iterator<Item = (Symbol, TypeId)> {
        let replies = forms.filter_map(|form| Some((self.forms.get(form)?.name, self.layouts[form].1?)));
        replies.chain(self.events.iter().copied())
    }

    /// The size of a message by its frame's `measure`, if all around the body has a known size.
    fn measured_size(&self, frame: &Struct, measure: &Measure, bytes: &[u8]) -> Option<usize> {
        let Measured::Size { bias, .. } = measure.what else { return None };
        let (mut at, mut value) = (0usize, None);
        let mut start = 0;
        for (index, member) in frame.members.iter().enumerate().take(measure.part.start.max(measure.member) + 1) {
            if index == measure.part.start {
                start = at;
            }
            at += match (&self.types[member.ty as usize], &member.rule) {
                (_, Rule::Align(multiple)) => at.next_multiple_of((*multiple).into()) - at,
                (Type::Integer(integer), _) if index <= measure.member || index < measure.part.start => {
                    let (own, width) = integer.format.read(bytes.get(at..)?)?;
                    value = if index == measure.member { Some(own) } else { value };
                    width
                }
                _ => self.extents[member.ty as usize].bytes as usize,
            };
        }
        let end = start + u32::try_from(value?.wrapping_sub(bias as u64)).ok()? as usize;
        let size = frame.members[measure.part.end..].iter().fold(end, |end, member| match member.rule {
            Rule::Align(multiple) => end.next_multiple_of(multiple.into()),
            _ => end + self.extents[member.ty as usize].bytes as usize,
        });
        (size > measure.member).then_some(size)
    }

    /// Where the handles are that lie at a fixed place in a value. Gives its end, if that is fixed too and
    /// no more than `patience` fields lie before it.
    fn outlets(&self, ty: TypeId, at: u32, outlets: &mut Vec<Outlet>, patience: &mut usize) -> Option<u32> {
        *patience = patience.checked_sub(1)?;
        match &self.types[ty as usize] {
            Type::Handle(resource, Usage::Uses | Usage::Creates, _) => {
                outlets.push(Outlet { resource: *resource, from: at })
            }
            Type::Struct(layout) => {
                return layout.members.iter().try_fold(at, |at, member| match member.rule {
                    Rule::Align(multiple) => Some(at.next_multiple_of(multiple.into())),
                    _ => self.outlets(member.ty, at, outlets, patience),
                });
            }
            _ => {}
        }
        let extent = self.extents[ty as usize];
        extent.is_fixed.then_some(at + extent.bytes)
    }
}

fn find(bytes: &[u8], wanted: &[u8]) -> Option<usize> {
    bytes.windows(wanted.len().max(1)).position(|window| window == wanted)
}

impl Codec for Description {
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

    fn handshake(&self) -> &[usize] {
        &self.handshake
    }

    fn resources(&self) -> &[Resource] {
        &self.resources
    }

    fn frame(&self, bytes: &[u8], from_sender: bool) -> Option<usize> {
        let frame = &self.frames[usize::from(from_sender)];
        if let Some(measure) =
            frame.measures.iter().find(|one| matches!(one.what, Measured::Size { is_frame: true, .. }))
        {
            return self.measured_size(frame, measure, bytes);
        }
        let delimiter = frame.members.last().and_then(|last| match (&last.rule, &self.types[last.ty as usize]) {
            (Rule::Literal(content), _) => Some(content.clone()),
            (Rule::Constant(value), Type::Integer(integer)) => Some(integer.format.encode(*value).to_vec()),
            _ => None,
        });
        if let Some(delimiter) = delimiter {
            return Some(find(bytes, &delimiter).map_or(bytes.len() + 1, |start| start + delimiter.len()));
        }
        let mut tree = Tree::default();
        let mut decoder = Decoder::new(self, bytes, &mut tree, None);
        let size = |(name, layout)| decoder.prefix(name, layout).ok();
        let size =
            if from_sender { self.messages().find_map(size) } else { self.replies(0..self.forms.len()).find_map(size) };
        // One that took all there is may only have run on into the next write.
        size.filter(|size| *size < bytes.len())
    }

    fn decode(&self, message: &[u8], context: &Context, tree: &mut Tree) -> Result<usize, Mismatch> {
        if let Some(form) = context.form.filter(|form| context.from_sender && *form < self.forms.len()) {
            let mut decoder = Decoder::new(self, message, tree, None);
            return decoder.message(self.forms[form].name, self.layouts[form].0).map(|()| form);
        }
        let mut decoder = Decoder::new(self, message, tree, Some(context.objects));
        let mut furthest: Option<Mismatch> = None;
        let fits = |(name, layout)| {
            let Err(mismatch) = decoder.message(name, layout) else { return true };
            furthest = Some(match furthest {
                Some(other) if other.at > mismatch.at => other,
                // Several fail alike where they are told apart, and none of them is to blame.
                Some(other) if (other.at, other.expected) == (mismatch.at, mismatch.expected) => {
                    Mismatch { form: 0, ..other }
                }
                _ => mismatch,
            });
            false
        };
        let answered = context.form.map_or(0..0, |form| form..form + 1);
        let found =
            if context.from_sender { self.messages().position(fits) } else { self.replies(answered).position(fits) };
        found.ok_or_else(|| furthest.unwrap_or(Mismatch::new(0, "no reply")))
    }

    fn encode(&self, form: usize, root: Item, wire: &mut Wire) -> Result<(), Mismatch> {
        Encoder::message(self, self.layouts[form].0, root, wire)
    }

    fn generate(&self, form: usize, dice: &mut Dice, tree: &mut Tree) {
        self.generate_value(self.layouts[form].0, dice, tree);
        tree.node_mut(0).label = self.forms[form].name;
    }

    fn generate_value(&self, ty: u32, dice: &mut Dice, tree: &mut Tree) {
        Generator::new(self, dice, tree).value(0, ty, 0);
    }

    fn spell(&self, node: &Node) -> Vec<Symbol> {
        let (Some(Type::Integer(integer)), Value::Integer { value, .. }) =
            (self.types.get(node.ty as usize), node.value)
        else {
            return Vec::new();
        };
        let (Domain::Enum(names) | Domain::Flags(names)) = &integer.domain else { return Vec::new() };
        if let Some((name, _)) = names.iter().find(|(_, own)| *own == value) {
            return vec![*name];
        }
        let flags = names.iter().filter(|(_, flag)| *flag != 0 && flag & value == *flag);
        let is_whole =
            matches!(integer.domain, Domain::Flags(_)) && flags.clone().fold(0, |all, (_, flag)| all | flag) == value;
        flags.filter(|_| is_whole).map(|(name, _)| *name).collect()
    }

    fn seal(&self, form: usize, message: &mut [u8], scratch: &mut Tree) {
        let Some((layout, _)) = self.layouts.get(form).filter(|_| self.has_checksums) else { return };
        // Decoding stops at the innermost one that is wrong.
        for _ in 0..MAX_MEASURES {
            let mut decoder = Decoder::new(self, message, scratch, None);
            let (Err(_), Some((at, format, value))) = (decoder.message(0, *layout), decoder.repair) else { return };
            format.write(value, &mut message[at..at + format.width()]);
        }
    }
}
