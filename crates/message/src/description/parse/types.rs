//! Reading a type.

use std::sync::Arc;

use super::{Declared, Forward, Parser};
use crate::check::MAX_MESSAGE_BYTES;
use crate::codec::{Format, Style, Symbol, Usage};
use crate::description::model::*;
use crate::sequence::Descriptor;
use crate::text::{Parsed, Tokens};

const BUILT_IN: [&str; 14] = [
    "bool", "zigzag", "enum", "flags", "range", "string", "path", "bytes", "array", "optional", "sized", "fd", "new",
    "consumes",
];
const USUAL_FILE_SIZE: u64 = 4096;

pub(super) fn is_reserved(word: &str) -> bool {
    BUILT_IN.contains(&word) || plain_integer(word, false).is_some()
}

fn plain_integer(word: &str, is_big_endian: bool) -> Option<Integer> {
    let (kind, size) = word.split_at_checked(1)?;
    let order = if size == "8" || size.ends_with("le") || size.ends_with("be") {
        ""
    } else if is_big_endian {
        "be"
    } else {
        "le"
    };
    let is_float = kind == "f" && (size.starts_with("32") || size.starts_with("64"));
    let name = if is_float || kind == "u" || kind == "i" { format!("u{size}{order}") } else { word.into() };
    Format::NAMES.iter().find(|(own, _)| *own == name).map(|(_, format)| Integer::plain(*format, kind == "i"))
}

impl Integer {
    /// Whether a value can be written, as a signed or an unsigned one.
    pub(super) fn holds(&self, value: u64) -> bool {
        value <= self.format.max() || value | self.format.max() >> 1 == u64::MAX
    }

    pub(super) fn constant(&self, tokens: &mut Tokens) -> Parsed<u64> {
        let (place, value) = (tokens.place(), tokens.signed()?);
        if !self.holds(value) {
            return Err(tokens.error_at(place, format!("expected a number that fits in {} bits", self.bits())));
        }
        Ok(self.value(self.raw(value)))
    }
}

impl Parser {
    pub(super) fn ty(&mut self, tokens: &mut Tokens) -> Parsed<TypeId> {
        if self.depth == MAX_NESTING {
            return Err(tokens.expected(&format!("types that nest {MAX_NESTING} deep at most")));
        }
        self.depth += 1;
        let (place, word) = (tokens.place(), tokens.word());
        let ty = if let Some(integer) = plain_integer(word, self.is_big_endian) {
            tokens.skip(word.len());
            self.add(Type::Integer(integer), place)
        } else if let Some(usage) = tokens.take_any(&[("new", Usage::Creates), ("consumes", Usage::Consumes)]) {
            self.named_type(tokens, Some(usage))?
        } else if tokens.is_before("{") {
            let layout = self.fields(tokens, false)?;
            self.add(Type::Struct(layout), place)
        } else if BUILT_IN.contains(&word) {
            tokens.skip(word.len());
            let ty = self.built_in(tokens, word)?;
            self.add(ty, place)
        } else {
            self.named_type(tokens, None)?
        };
        self.depth -= 1;
        Ok(ty)
    }

    /// `usage` is `Some` where only a resource will do.
    pub(super) fn named_type(&mut self, tokens: &mut Tokens, usage: Option<Usage>) -> Parsed<TypeId> {
        let place = tokens.place();
        let name = self.name(tokens, if usage.is_some() { "the name of a resource" } else { "a type" })?;
        let usage = usage.or_else(|| tokens.take("?").then_some(Usage::MayUse));
        Ok(match (self.declared.get(&name), usage) {
            (Some(Declared::Resource(resource)), _) => self.add(self.handle(*resource, usage), place),
            (Some(Declared::Type(ty)), None) => *ty,
            _ => {
                let ty = self.add(Type::Pending, place);
                self.forwards.push(Forward { ty, name, usage });
                ty
            }
        })
    }

    /// An integer type, less what it says of its values.
    pub(super) fn integer(&mut self, tokens: &mut Tokens) -> Parsed<Integer> {
        let fault = tokens.clone();
        let ty = self.ty(tokens)?;
        match self.out.types[ty as usize] {
            Type::Integer(Integer { format, signed, zigzag, .. }) => {
                Ok(Integer { format, signed, zigzag, domain: Domain::Any })
            }
            _ => Err(fault.expected("an integer type")),
        }
    }

    fn built_in(&mut self, tokens: &mut Tokens, word: &str) -> Parsed<Type> {
        match word {
            "bool" => {
                return Ok(Type::Integer(Integer { domain: Domain::Range(0, 1), ..Integer::plain(Format::U8, false) }));
            }
            "string" => return self.text(tokens, Style::Text),
            "path" => return self.text(tokens, Style::Path),
            "bytes" => return self.text(tokens, Style::Bytes),
            "fd" => return descriptor(tokens).map(Type::Descriptor),
            _ => tokens.require("(")?,
        }
        let ty = match word {
            "array" | "optional" => Type::Array(self.array(tokens, word == "optional")?),
            "sized" => {
                let format = self.integer(tokens)?.format;
                tokens.require(",")?;
                Type::Sized(format, self.ty(tokens)?)
            }
            "zigzag" => Type::Integer(Integer { signed: true, zigzag: true, ..self.integer(tokens)? }),
            _ => {
                let integer = self.integer(tokens)?;
                tokens.require(",")?;
                let domain = match word {
                    "range" => range(tokens, &integer)?,
                    "enum" => Domain::Enum(self.constants(tokens, &integer, 0, |last| last.wrapping_add(1))?),
                    _ => Domain::Flags(self.constants(tokens, &integer, 1, |last| (last << 1).max(1))?),
                };
                Type::Integer(Integer { domain, ..integer })
            }
        };
        tokens.require(")").map(|()| ty)
    }

    fn constants(
        &mut self,
        tokens: &mut Tokens,
        integer: &Integer,
        first: u64,
        next: fn(u64) -> u64,
    ) -> Parsed<Vec<(Symbol, u64)>> {
        let mut names: Vec<(Symbol, u64)> = Vec::new();
        while names.is_empty() || !tokens.is_before(")") {
            let name = self.name(tokens, "the name of a constant")?;
            let following = names.last().map_or(first, |(_, last)| next(*last));
            names.push((name, if tokens.take("=") { integer.constant(tokens)? } else { following }));
            tokens.take(",");
        }
        Ok(names)
    }

    fn count(&mut self, tokens: &mut Tokens, most: usize) -> Parsed<Count> {
        if tokens.word().starts_with(|first: char| first.is_ascii_digit()) {
            return Ok(Count::Fixed(tokens.number_up_to(most as u64)? as u32));
        }
        Ok(Count::Prefix(self.integer(tokens)?.format))
    }

    fn array(&mut self, tokens: &mut Tokens, is_optional: bool) -> Parsed<Array> {
        let (count, most) = if is_optional { (Count::Prefix(Format::U8), 1) } else { (Count::Open, u32::MAX) };
        let mut array = Array { element: self.ty(tokens)?, count, most, is_optional };
        while tokens.take(",") {
            if is_optional {
                array.count = Count::Prefix(self.integer(tokens)?.format);
            } else if tokens.take("max") {
                array.most = tokens.number()?;
            } else {
                array.count = self.count(tokens, MAX_VALUES)?;
            }
        }
        Ok(array)
    }

    fn text(&mut self, tokens: &mut Tokens, style: Style) -> Parsed<Type> {
        let mut text =
            Text { style, count: Count::Open, ending: Vec::new(), pad: 1, most: u32::MAX, examples: Vec::new() };
        let has_options = tokens.take("(");
        while has_options && !tokens.take(")") {
            if tokens.take("nul") {
                text.ending = vec![0];
            } else if tokens.take("until") {
                tokens.string(&mut text.ending)?;
            } else if tokens.take("pad") {
                text.pad = tokens.number::<u8>()?.max(1);
            } else if tokens.take("max") {
                text.most = tokens.number()?;
            } else if tokens.is_before("\"") {
                tokens.string(text.examples.push_mut(Vec::new()))?;
            } else {
                let options = tokens.clone();
                let unknown = |_| {
                    options.expected(
                        "a size up to 1048576, an integer type, `nul`, `until`, `pad`, `max`, an example or `)`",
                    )
                };
                text.count = self.count(tokens, MAX_MESSAGE_BYTES).map_err(unknown)?;
            }
            tokens.take(",");
        }
        Ok(Type::String(text))
    }
}

fn range(tokens: &mut Tokens, integer: &Integer) -> Parsed<Domain> {
    let (place, least) = (tokens.place(), integer.constant(tokens)?);
    tokens.require(",")?;
    let most = integer.constant(tokens)?;
    if if integer.signed { least as i64 > most as i64 } else { least > most } {
        return Err(tokens.error_at(place, "expected the least value first".into()));
    }
    Ok(Domain::Range(least, most.wrapping_sub(least)))
}

fn descriptor(tokens: &mut Tokens) -> Parsed<Descriptor> {
    let (content, has_options) = (Arc::default(), tokens.take("("));
    let kinds = ["memfd", "file", "pipe_reader", "pipe_writer", "socket", "eventfd", "null"];
    let kind = if has_options { tokens.keyword(kinds)? } else { "memfd" };
    let has_size = has_options && kinds[..2].contains(&kind) && tokens.take(",");
    let size = if has_size { tokens.number::<u32>()?.into() } else { USUAL_FILE_SIZE };
    if has_options {
        tokens.require(")")?;
    }
    Ok(match kind {
        "memfd" => Descriptor::Memfd { size, seals: 0, content },
        "file" => Descriptor::File { size, writable: true, content },
        "pipe_reader" => Descriptor::PipeReader { content },
        "pipe_writer" => Descriptor::PipeWriter,
        "socket" => Descriptor::Socket { content },
        "eventfd" => Descriptor::EventFd,
        _ => Descriptor::Null,
    })
}
