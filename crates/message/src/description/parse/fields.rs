//! Reading the fields of a struct, and how they are derived.

use std::ops::Range;

use super::Parser;
use crate::codec::{Style, Symbol};
use crate::description::Checksum;
use crate::description::model::*;
use crate::text::{Parsed, Tokens};

/// A measure whose part may name fields that are still to come.
struct Wanted {
    measure: Measure,
    first: Symbol,
    last: Symbol,
    place: usize,
}

impl Struct {
    /// Checks the limits, and puts the measures in their order.
    pub(super) fn finish(&mut self) -> Result<(), String> {
        if self.members.len() > MAX_MEMBERS || self.measures.len() > MAX_MEASURES {
            return Err(format!(
                "expected {MAX_MEMBERS} fields at most, and {MAX_MEASURES} sizes, counts and checksums; put some in a struct"
            ));
        }
        self.measures.sort_by_key(|measure| (matches!(measure.what, Measured::Checksum(_)), measure.part.len()));
        Ok(())
    }
}

impl Parser {
    pub(super) fn fields(&mut self, tokens: &mut Tokens, is_frame: bool) -> Parsed<Struct> {
        let start = tokens.place();
        tokens.require("{")?;
        let (mut layout, mut wanted) = (Struct::default(), Vec::new());
        while layout.members.len() <= MAX_MEMBERS && !tokens.take("}") {
            let place = tokens.place();
            let member = self.member(tokens, is_frame, layout.members.len(), &mut wanted)?;
            if member.name != 0 && layout.members.iter().any(|other| other.name == member.name) {
                let message =
                    format!("expected a new name, but there is a field {} already", self.spelling(member.name));
                return Err(tokens.error_at(place, message));
            }
            layout.members.push(member);
            tokens.take(",");
        }
        let body = layout.members.iter().position(|member| member.rule == Rule::Body);
        for Wanted { mut measure, first, last, place } in wanted {
            let fault = |message| tokens.error_at(place, message);
            measure.part = self.part(&layout, measure.member, first, is_frame).map_err(fault)?;
            measure.part.end = self.part(&layout, measure.member, last, is_frame).map_err(fault)?.end;
            if measure.part.start > measure.part.end || (first != last && measure.part.is_empty()) {
                return Err(fault("expected the first field of the part before its last".into()));
            }
            if let Measured::Size { is_frame, .. } = &mut measure.what {
                *is_frame = body.is_some_and(|body| measure.member < body && measure.part.contains(&body));
            }
            let counted = layout.members.get(measure.part.start).filter(|_| measure.part.start > measure.member);
            let is_array = counted.is_some_and(|member| {
                matches!(self.out.types[member.ty as usize], Type::Array(Array { count: Count::Open, .. }))
            });
            if measure.what == Measured::Count && !(is_array && measure.part.len() == 1) {
                return Err(fault(
                    "expected a later field that is an `array(TYPE)`; for a string, write `size`".into(),
                ));
            }
            layout.measures.push(measure);
        }
        layout.finish().map_err(|fault| tokens.error_at(start, fault))?;
        Ok(layout)
    }

    /// The members that a name stands for, as seen from member `own`.
    fn part(&self, layout: &Struct, own: usize, name: Symbol, is_frame: bool) -> Result<Range<usize>, String> {
        match (layout.members.iter().position(|member| member.name == name), &*self.out.names[name as usize]) {
            (Some(index), _) => Ok(index..index + 1),
            (_, "rest") => Ok(own + 1..layout.members.len()),
            (_, "frame") if is_frame => Ok(0..layout.members.len()),
            _ => Err(format!("expected a field of this struct or `rest`, found {}", self.spelling(name))),
        }
    }

    fn member(
        &mut self,
        tokens: &mut Tokens,
        is_frame: bool,
        index: usize,
        wanted: &mut Vec<Wanted>,
    ) -> Parsed<Member> {
        let bare = |name, rule| Ok(Member { name, ty: 0, rule, tail: 0 });
        if tokens.is_word_before(b'(') && tokens.take("align") {
            tokens.require("(")?;
            let multiple = tokens.number::<u8>()?.max(1);
            tokens.require(")")?;
            return bare(0, Rule::Align(multiple));
        }
        if is_frame && !tokens.is_word_before(b':') && tokens.take("body") {
            return bare(self.symbol("body"), Rule::Body);
        }
        let name = self.name(tokens, "the name of a field, or `}`")?;
        tokens.require(":")?;
        let mut ty = self.ty(tokens)?;
        if !tokens.take("=") {
            return Ok(Member { name, ty, rule: Rule::Free, tail: 0 });
        }
        let rule = match self.out.types[ty as usize].clone() {
            Type::Integer(integer) => self.rule(tokens, &integer, is_frame, index, wanted)?,
            Type::String(mut text) => {
                let (place, mut content) = (tokens.place(), Vec::new());
                tokens.string(&mut content)?;
                match text.count {
                    Count::Fixed(size) if content.len() > size as usize => {
                        return Err(tokens.error_at(place, format!("expected {size} bytes at most")));
                    }
                    Count::Fixed(size) if text.style == Style::Bytes => content.resize(size as usize, 0),
                    // A constant that nothing ends is as long as it is.
                    Count::Open if text.ending.is_empty() => {
                        (text.count, text.style) = (Count::Fixed(content.len() as u32), Style::Bytes);
                        ty = self.add(Type::String(Text { examples: Vec::new(), ..text }), place);
                    }
                    _ => {}
                }
                Rule::Literal(content)
            }
            _ => {
                let message =
                    "expected an integer or string type before `=`, or the name of one that is declared above";
                return Err(tokens.error_at(tokens.place(), message.into()));
            }
        };
        Ok(Member { name, ty, rule, tail: 0 })
    }

    fn rule(
        &mut self,
        tokens: &mut Tokens,
        integer: &Integer,
        is_frame: bool,
        member: usize,
        wanted: &mut Vec<Wanted>,
    ) -> Parsed<Rule> {
        let (place, word) = (tokens.place(), tokens.word());
        if word.bytes().next().is_none_or(|first| first.is_ascii_digit()) {
            return Ok(Rule::Constant(integer.constant(tokens)?));
        }
        let needs_fixed = |tokens: &Tokens| {
            let fault = || tokens.error_at(place, format!("expected an integer of a fixed width for `{word}`"));
            integer.format.is_fixed().then_some(()).ok_or_else(fault)
        };
        let mut what = match tokens.take_any(&Checksum::NAMES) {
            Some(checksum) => needs_fixed(tokens).map(|()| Measured::Checksum(checksum))?,
            None if tokens.take("size") => Measured::Size { bias: 0, is_frame: false },
            None if tokens.take("count") => Measured::Count,
            None if tokens.take("descriptors") => return needs_fixed(tokens).map(|()| Rule::Descriptors),
            None if is_frame && tokens.take("tag") => return Ok(Rule::Tag(None)),
            None if is_frame && tokens.take("target") => return Ok(Rule::Target),
            None if tokens.take("counter") => {
                if !tokens.take("(") {
                    return Ok(Rule::Counter(1));
                }
                let first = tokens.number()?;
                return tokens.require(")").map(|()| Rule::Counter(first));
            }
            None => {
                let more = if is_frame { "`tag`, `target`, " } else { "" };
                return Err(tokens
                    .expected(&format!("a number, {more}`size`, `count`, `counter`, `descriptors` or a checksum")));
            }
        };
        tokens.require("(")?;
        let place = tokens.place();
        let first = self.name(tokens, "the name of a field")?;
        let last = if tokens.take("..") { self.name(tokens, "the name of a field")? } else { first };
        tokens.require(")")?;
        if let Measured::Size { bias, .. } = &mut what
            && let Some(sign) = tokens.take_any(&[("+", 1), ("-", -1)])
        {
            *bias = sign * i64::from(tokens.number::<u32>()?);
        }
        self.out.has_checksums |= matches!(what, Measured::Checksum(_));
        wanted.push(Wanted {
            measure: Measure { member, format: integer.format, part: 0..0, what },
            first,
            last,
            place,
        });
        Ok(Rule::Measured)
    }
}
