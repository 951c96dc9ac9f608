//! Reading a description: its files, and what can be checked only once all of them are read.

mod declarations;
mod fields;
mod types;

use std::collections::HashMap;
use std::fmt::Write;

use super::model::*;
use super::{Description, extent};
use crate::check::MAX_MESSAGE_BYTES;
use crate::codec::{Symbol, Usage};
use crate::field::is_printable;
use crate::file::FileError;
use crate::text::{Parsed, Tokens};

/// With all that it includes.
pub const MAX_DESCRIPTION_BYTES: usize = 4 << 20;
const MAX_FILES: usize = 64;
/// Of all structs together. Each message has its own copy of those of the frame.
const MAX_ALL_MEMBERS: usize = 1 << 20;

/// Given the name of a file and a path in it, gives the name and content of the file there, or why it cannot. One file
/// must always get the same name.
pub type Include<'a> = dyn FnMut(&str, &str) -> Result<(String, Vec<u8>), String> + 'a;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}:{line}:{column}: {message}", .file.escape_debug())]
pub struct DescriptionError {
    pub file: String,
    pub line: usize,
    pub column: usize,
    pub message: String,
}

/// A file's index, and an offset in its text.
type Place = (usize, usize);

#[derive(Clone, Copy)]
enum Declared {
    Type(TypeId),
    Resource(u16),
}

/// A name that was used before it was declared.
struct Forward {
    ty: TypeId,
    name: Symbol,
    usage: Option<Usage>,
}

#[derive(Default)]
struct Parser {
    out: Description,
    files: Vec<(String, Vec<u8>)>,
    /// The files being read, the innermost last.
    open: Vec<usize>,
    symbols: HashMap<String, Symbol>,
    declared: HashMap<Symbol, Declared>,
    /// For each message's name, its form.
    messages: HashMap<Symbol, usize>,
    forwards: Vec<Forward>,
    handshake: Vec<(Symbol, Place)>,
    /// For each type, where it is written.
    places: Vec<Place>,
    /// For each resource.
    bases: Vec<Base>,
    is_big_endian: bool,
    has_reply_frame: bool,
    depth: usize,
    members: usize,
    /// How many handles exist from the start.
    given: usize,
}

pub(super) fn compile(name: &str, text: &[u8], include: &mut Include) -> Result<Description, DescriptionError> {
    let mut parser = Parser::default();
    parser.symbol("");
    parser.places.push((0, 0));
    parser.out.types.push(Type::Pending);
    let body = Member { name: parser.symbol("body"), ty: 0, rule: Rule::Body, tail: 0 };
    parser.out.frames = [(); 2].map(|()| Struct { members: vec![body.clone()], measures: Vec::new() });
    parser.out.name = name.into();
    parser.file(name.into(), text.to_vec(), include)?;
    parser.resolve()?;
    parser.measure()?;
    if parser.out.forms.is_empty() {
        return Err(parser.error((0, 0), "expected at least one `message` in this description".into()));
    }
    Ok(parser.out)
}

impl Parser {
    fn error(&self, (file, place): Place, message: String) -> DescriptionError {
        self.in_file(file, Tokens::exact(&self.files[file].1).error_at(place, message))
    }

    fn in_file(&self, file: usize, error: FileError) -> DescriptionError {
        let (line, column, message) = match error {
            FileError::Syntax { line, column, message } => (line, column, message),
            other => (1, 1, other.to_string()),
        };
        DescriptionError { file: self.files[file].0.clone(), line, column, message }
    }

    fn file(&mut self, name: String, text: Vec<u8>, include: &mut Include) -> Result<(), DescriptionError> {
        let index = self.files.len();
        self.files.push((name, text.clone()));
        if self.files.iter().map(|(_, text)| text.len()).sum::<usize>() > MAX_DESCRIPTION_BYTES {
            let limit = MAX_DESCRIPTION_BYTES >> 20;
            return Err(
                self.error((index, 0), format!("expected a description of {limit} MiB at most, with its includes"))
            );
        }
        if text.starts_with(b"\xff\xfe") || text.starts_with(b"\xfe\xff") {
            return Err(self.in_file(index, FileError::Utf16));
        }
        self.open.push(index);
        let tokens = &mut Tokens::exact(&text);
        while !tokens.is_at_end() {
            let start = tokens.place();
            if tokens.take("include") {
                self.include(tokens, index, include)?;
            } else {
                self.declaration(tokens).map_err(|error| self.in_file(index, error))?;
                normalise(tokens.since(start), &mut self.out.source);
            }
        }
        self.open.pop();
        Ok(())
    }

    fn include(&mut self, tokens: &mut Tokens, from: usize, include: &mut Include) -> Result<(), DescriptionError> {
        let (place, mut path) = ((from, tokens.place()), Vec::new());
        tokens.string(&mut path).map_err(|error| self.in_file(from, error))?;
        let shown = path.escape_ascii();
        let (name, text) = include(&self.files[from].0, &String::from_utf8_lossy(&path))
            .map_err(|cause| self.error(place, format!("cannot read \"{shown}\": {cause}")))?;
        match self.files.iter().position(|(other, _)| *other == name) {
            Some(index) if self.open.contains(&index) => {
                return Err(self.error(place, format!("\"{shown}\" includes itself through this; expected no cycle")));
            }
            Some(_) => return Ok(()),
            None if self.files.len() == MAX_FILES => {
                return Err(self.error(place, format!("expected {MAX_FILES} files at most in one description")));
            }
            None => {}
        }
        let was_big = self.is_big_endian;
        self.file(name, text, include)?;
        if std::mem::replace(&mut self.is_big_endian, was_big) != was_big {
            self.out.source += if was_big { "endian big\n" } else { "endian little\n" };
        }
        Ok(())
    }

    fn symbol(&mut self, name: &str) -> Symbol {
        self.symbols.get(name).copied().unwrap_or_else(|| {
            self.symbols.insert(name.into(), self.out.names.len() as Symbol);
            self.out.names.push(name.into());
            self.out.names.len() as Symbol - 1
        })
    }

    fn spelling(&self, name: Symbol) -> String {
        format!("`{:.60}`", self.out.names[name as usize])
    }

    fn name(&mut self, tokens: &mut Tokens, what: &str) -> Parsed<Symbol> {
        let word = tokens.word();
        if word.bytes().next().is_none_or(|first| first.is_ascii_digit()) {
            return Err(tokens.expected(what));
        }
        tokens.skip(word.len());
        Ok(self.symbol(word))
    }

    fn place(&self, offset: usize) -> Place {
        (self.open.last().copied().unwrap_or(0), offset)
    }

    fn add(&mut self, ty: Type, offset: usize) -> TypeId {
        self.places.push(self.place(offset));
        self.out.types.push(ty);
        self.out.types.len() as TypeId - 1
    }

    /// Gives each name that was used early the type that it came to have.
    fn resolve(&mut self) -> Result<(), DescriptionError> {
        let forwards = std::mem::take(&mut self.forwards);
        for _ in 0..=MAX_NESTING {
            for forward in &forwards {
                let place = self.places[forward.ty as usize];
                let name = || self.spelling(forward.name);
                let ty = match (self.declared.get(&forward.name), forward.usage) {
                    _ if !matches!(self.out.types[forward.ty as usize], Type::Pending) => continue,
                    (Some(Declared::Resource(resource)), usage) => self.handle(*resource, usage),
                    (Some(Declared::Type(ty)), None) => self.out.types[*ty as usize].clone(),
                    (_, Some(_)) => return Err(self.error(place, format!("expected a resource, found {}", name()))),
                    (None, _) => {
                        return Err(self.error(place, format!("expected a type, but nothing declares {}", name())));
                    }
                };
                self.members += ty.weight();
                if self.members > MAX_ALL_MEMBERS {
                    return Err(self.error(place, "expected fewer uses of large types before they are declared".into()));
                }
                self.out.types[forward.ty as usize] = ty;
            }
        }
        if let Some(forward) = forwards.iter().find(|one| matches!(self.out.types[one.ty as usize], Type::Pending)) {
            let message = format!("{} is only another name for itself; expected a type", self.spelling(forward.name));
            return Err(self.error(self.places[forward.ty as usize], message));
        }
        for &(name, place) in &self.handshake {
            let unknown = || self.error(place, format!("expected a message, found {}", self.spelling(name)));
            let form = *self.messages.get(&name).ok_or_else(unknown)?;
            self.out.handshake.push(form);
        }
        Ok(())
    }

    fn handle(&self, resource: u16, usage: Option<Usage>) -> Type {
        Type::Handle(resource, usage.unwrap_or(Usage::Uses), self.bases[usize::from(resource)])
    }

    /// Refuses types that have no value within the limits, and derives what follows from the sizes of the others.
    fn measure(&mut self) -> Result<(), DescriptionError> {
        for (extent, place) in extent::extents(&self.out.types).into_iter().zip(&self.places) {
            let fault = match extent {
                None => format!(
                    "this type contains itself, or nests more than {MAX_NESTING} deep; expected a union, array or \
                     optional by which it can end"
                ),
                Some(extent) if extent.bytes as usize > MAX_MESSAGE_BYTES || extent.values as usize > MAX_VALUES => {
                    format!("expected a type of {MAX_MESSAGE_BYTES} bytes and {MAX_VALUES} values at most")
                }
                Some(extent) => {
                    self.out.extents.push(extent);
                    continue;
                }
            };
            return Err(self.error(*place, fault));
        }
        let out = &mut self.out;
        for ty in &mut out.types {
            let Type::Struct(layout) = ty else { continue };
            let mut tail = 0;
            for member in layout.members.iter_mut().rev() {
                member.tail = tail;
                tail += out.extents[member.ty as usize].bytes;
            }
        }
        for form in 0..out.forms.len() {
            let mut outlets = Vec::new();
            out.layouts[form].1.and_then(|reply| out.outlets(reply, 0, &mut outlets, &mut (2 * MAX_MEMBERS)));
            out.forms[form].outlets = outlets;
        }
        Ok(())
    }
}

impl Type {
    /// About how many fields' worth of memory a copy of it takes.
    fn weight(&self) -> usize {
        match self {
            Self::Struct(layout) => layout.members.iter().map(Member::weight).sum(),
            Self::Union(_, arms) => arms.len(),
            Self::Integer(Integer { domain: Domain::Enum(names) | Domain::Flags(names), .. }) => names.len(),
            Self::String(text) => text.examples.iter().chain([&text.ending]).map(|bytes| 1 + bytes.len() / 32).sum(),
            _ => 1,
        }
    }
}

impl Member {
    fn weight(&self) -> usize {
        1 + if let Rule::Literal(content) = &self.rule { content.len() / 32 } else { 0 }
    }
}

/// Appends a declaration with no comments or empty lines, in printable ASCII.
fn normalise(declaration: &[u8], out: &mut String) {
    for line in declaration.split(|byte| b"\r\n".contains(byte)) {
        let (start, mut is_in_string, mut is_escaped) = (out.len(), false, false);
        for &byte in line {
            match byte {
                b'#' if !is_in_string => break,
                _ if is_printable(byte) => out.push(byte.into()),
                _ if is_in_string => write!(out, "\\x{byte:02x}").expect("a string takes any text"),
                _ => out.push(' '),
            }
            is_in_string ^= byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
        }
        out.truncate(start + out[start..].trim_end().len());
        out.extend((out.len() > start).then_some('\n'));
    }
}
