//! From the bytes of a message to its tree.

use super::Description;
use super::model::*;
use crate::codec::{Format, Mismatch, Objects, Purpose, Style, Symbol, Tree, Value};

type Decoded<T = ()> = Result<T, Mismatch>;

pub(super) struct Decoder<'a> {
    description: &'a Description,
    bytes: &'a [u8],
    tree: &'a mut Tree,
    /// `None` if the form is known, so that its target need not exist.
    objects: Option<&'a Objects>,
    at: usize,
    depth: usize,
    /// After a wrong checksum: its place, and what it should be.
    pub repair: Option<(usize, Format, u64)>,
}

impl<'a> Decoder<'a> {
    pub fn new(
        description: &'a Description,
        bytes: &'a [u8],
        tree: &'a mut Tree,
        objects: Option<&'a Objects>,
    ) -> Self {
        Self { description, bytes, tree, objects, at: 0, depth: 0, repair: None }
    }

    pub fn message(&mut self, name: Symbol, layout: TypeId) -> Decoded {
        self.prefix(name, layout)?;
        if self.at < self.bytes.len() {
            Err(Mismatch { form: name, ..self.mismatch("the end of the message") })
        } else {
            Ok(())
        }
    }

    /// Reads a message that more bytes may follow, and gives its size.
    pub fn prefix(&mut self, name: Symbol, layout: TypeId) -> Decoded<usize> {
        (self.at, self.depth) = (0, 0);
        self.tree.truncate(0);
        self.tree.data.clear();
        self.tree.announce_descriptors(0);
        self.value(0, layout, self.bytes.len(), None).map_err(|mismatch| Mismatch { form: name, ..mismatch })?;
        self.tree.node_mut(0).label = name;
        Ok(self.at)
    }

    fn mismatch(&self, expected: &'static str) -> Mismatch {
        Mismatch::new(self.at, expected)
    }

    fn rest(&self, end: usize) -> &'a [u8] {
        self.bytes.get(self.at..end).unwrap_or_default()
    }

    fn take(&mut self, count: u64, end: usize) -> Decoded<&'a [u8]> {
        let taken = self.rest(end).get(..count as usize).ok_or(self.mismatch("more bytes"))?;
        self.at += taken.len();
        Ok(taken)
    }

    fn integer(&mut self, format: Format, end: usize) -> Decoded<u64> {
        let expected = if format.is_fixed() { "more bytes" } else { "an integer in its shortest form" };
        let (value, width) = format.read(self.rest(end)).ok_or(self.mismatch(expected))?;
        self.at += width;
        Ok(value)
    }

    fn align(&mut self, multiple: u8, end: usize) -> Decoded {
        self.take((self.at.next_multiple_of(multiple.into()) - self.at) as u64, end).map(drop)
    }

    /// Adds one node. `count` is that of an array, if another field gave it.
    fn value(&mut self, name: Symbol, ty: TypeId, end: usize, count: Option<u64>) -> Decoded {
        let (at, index) = (self.at, self.tree.next_index());
        if index >= MAX_VALUES || self.depth > MAX_NESTING {
            return Err(self.mismatch("fewer values, or less nesting"));
        }
        self.depth += 1;
        let description = self.description;
        let node = match &description.types[ty as usize] {
            Type::Pending => self.tree.push(name, Value::None),
            Type::Integer(integer) => {
                let value = integer.value(self.integer(integer.format, end)?);
                self.tree.push(name, integer.node(value))
            }
            Type::Handle(resource, usage, base) => {
                let node = match *base {
                    Base::Integer(format) => {
                        let value = self.integer(format, end)?;
                        self.tree.push(name, Integer::plain(format, false).node(value))
                    }
                    Base::Bytes(width) => {
                        let content = self.take(width.into(), end)?;
                        self.tree.string(name, content, Style::Fixed)
                    }
                };
                node.purpose = Purpose::Handle { resource: *resource, usage: *usage };
                node
            }
            Type::String(text) => match self.text(text, end)? {
                Some(content) => self.tree.string(name, content, text.node_style()),
                None => self.tree.push(name, Value::None),
            },
            Type::Descriptor(_) => self.tree.passed_descriptor(name),
            Type::Array(array) => {
                self.tree.open(name, 0, array.node());
                self.elements(array, end, count)?;
                self.tree.close(index)
            }
            Type::Sized(format, inner) => {
                let size = self.integer(*format, end)?;
                let end = self.at + self.rest(end).get(..size as usize).ok_or(self.mismatch("more bytes"))?.len();
                self.value(name, *inner, end, None)?;
                self.depth -= 1;
                return if self.at == end { Ok(()) } else { Err(self.mismatch("a value as large as its size says")) };
            }
            Type::Struct(layout) => {
                self.tree.open(name, 0, Value::Record);
                self.members(layout, end)?;
                self.tree.close(index)
            }
            Type::Union(format, arms) => {
                let tag = self.integer(*format, end)?;
                let arm = arms.iter().find(|arm| arm.tag == tag).ok_or(Mismatch::new(at, "the tag of an arm"))?;
                self.tree.open(name, arm.name, Value::Record);
                self.members(description.layout(arm.layout), end)?;
                self.tree.close(index)
            }
        };
        node.ty = ty;
        node.at = match &description.types[ty as usize] {
            Type::String(Text { count: Count::Prefix(format), .. }) => {
                at + format.read(&self.bytes[at..]).map_or(0, |(_, width)| width)
            }
            _ => at,
        } as u32;
        self.depth -= 1;
        Ok(())
    }

    /// `None` for the null string.
    fn text(&mut self, text: &Text, end: usize) -> Decoded<Option<&'a [u8]>> {
        let unended = self.mismatch("the bytes that end a string");
        let content = match text.count {
            Count::Fixed(size) => {
                let all = self.take(size.into(), end)?;
                let zeros = all.iter().rev().take_while(|byte| **byte == 0 && text.style != Style::Bytes).count();
                Some(&all[..all.len() - zeros])
            }
            Count::Prefix(format) => match self.integer(format, end)? {
                0 if !text.ending.is_empty() => None,
                size => Some(self.take(size, end)?.strip_suffix(&text.ending[..]).ok_or(unended)?),
            },
            Count::Open if text.ending.is_empty() => Some(self.take(self.rest(end).len() as u64, end)?),
            Count::Open => {
                let size = super::find(self.rest(end), &text.ending).ok_or(unended)?;
                Some(&self.take((size + text.ending.len()) as u64, end)?[..size])
            }
        };
        self.align(text.pad, end)?;
        Ok(content)
    }

    fn elements(&mut self, array: &Array, end: usize, given: Option<u64>) -> Decoded {
        let at = self.at;
        let count = match array.count {
            Count::Fixed(count) => Some(count.into()),
            Count::Prefix(format) => Some(self.integer(format, end)?),
            Count::Open => given,
        };
        if array.is_optional && count > Some(1) {
            return Err(Mismatch::new(at, "0 or 1 before an optional value"));
        }
        if let Some(count) = count {
            return (0..count).try_for_each(|_| self.value(0, array.element, end, None));
        }
        while self.at < end {
            let start = self.at;
            self.value(0, array.element, end, None)?;
            if self.at == start {
                return Err(self.mismatch("elements that take bytes"));
            }
        }
        Ok(())
    }

    fn members(&mut self, layout: &Struct, limit: usize) -> Decoded {
        let (mut starts, mut values) = ([0; MAX_MEMBERS + 1], [0; MAX_MEASURES]);
        for (index, member) in layout.members.iter().enumerate() {
            starts[index] = self.at as u32;
            let (mut end, mut count) = (limit, None);
            if !self.description.extents[member.ty as usize].is_fixed {
                end = limit.saturating_sub(member.tail as usize);
                for (number, measure) in layout.measures.iter().enumerate() {
                    match measure.what {
                        _ if measure.member >= index || !measure.part.contains(&index) => {}
                        Measured::Size { bias, .. } => {
                            let size = u64::wrapping_sub(values[number], bias as u64) as usize;
                            let following = member.tail - layout.members[measure.part.end - 1].tail;
                            let part_end = size.saturating_add(starts[measure.part.start] as usize);
                            end = end.min(part_end.saturating_sub(following as usize));
                        }
                        Measured::Count => count = Some(values[number]),
                        Measured::Checksum(_) => {}
                    }
                }
            }
            let in_member =
                |inner: Mismatch| Mismatch { field: if inner.field == 0 { member.name } else { inner.field }, ..inner };
            if member.rule != Rule::Measured {
                self.member(member, end, count).map_err(in_member)?;
            } else if let Some(number) = layout.measures.iter().position(|measure| measure.member == index) {
                values[number] = self.integer(layout.measures[number].format, end).map_err(in_member)?;
            }
        }
        starts[layout.members.len()] = self.at as u32;
        layout.measures.iter().zip(values).try_for_each(|(measure, value)| self.verify(layout, measure, value, &starts))
    }

    fn verify(&mut self, layout: &Struct, measure: &Measure, value: u64, starts: &[u32]) -> Decoded {
        let (at, format) = (starts[measure.member] as usize, measure.format);
        let part = starts[measure.part.start] as usize..starts[measure.part.end] as usize;
        let wrong =
            |at, expected| Err(Mismatch { field: layout.members[measure.member].name, ..Mismatch::new(at, expected) });
        match measure.what {
            Measured::Size { bias, .. } if value != (part.len() as u64).wrapping_add_signed(bias) => {
                wrong(part.end, "the fields to end where this size says")
            }
            Measured::Checksum(checksum) => {
                let right = checksum.of(self.bytes, part, at..at + format.width()) & format.max();
                if value == right {
                    return Ok(());
                }
                self.repair = Some((at, format, right));
                wrong(self.at, "a checksum that matches")
            }
            _ => Ok(()),
        }
    }

    fn member(&mut self, member: &Member, end: usize, count: Option<u64>) -> Decoded {
        let (at, index) = (self.at, self.tree.next_index());
        match (&member.rule, &self.description.types[member.ty as usize]) {
            (Rule::Align(multiple), _) => return self.align(*multiple, end),
            (Rule::Constant(wanted) | Rule::Tag(Some(wanted)), Type::Integer(integer)) => {
                let is_same = self.integer(integer.format, end)? == integer.raw(*wanted);
                return if is_same { Ok(()) } else { Err(Mismatch::new(at, "a value that a message has here")) };
            }
            (Rule::Literal(wanted), Type::String(text)) => {
                let is_same = self.text(text, end)? == Some(wanted);
                return if is_same { Ok(()) } else { Err(Mismatch::new(at, "a string that a message has here")) };
            }
            (Rule::Descriptors, Type::Integer(integer)) => {
                let count = self.integer(integer.format, end)?;
                self.tree.announce_descriptors(count as usize);
                return Ok(());
            }
            _ => self.value(member.name, member.ty, end, count)?,
        }
        let node = self.tree.node_mut(index);
        match (&member.rule, node.purpose, node.value) {
            (Rule::Counter(first), ..) => node.purpose = Purpose::Counter { first: *first },
            (Rule::Target, Purpose::Handle { resource, .. }, Value::Integer { value, .. })
                if self.objects.is_some_and(|objects| !objects.holds(resource, value)) =>
            {
                return Err(Mismatch::new(at, "a resource that exists, and has messages"));
            }
            _ => {}
        }
        Ok(())
    }
}
