//! The methods and names that a D-Bus codec knows, read from its settings.

use std::collections::HashMap;

use ipcsnap_message::codec::Form;

use super::types::{self, Hint, Types};
use crate::lines::{Line, lines};

const MAX_METHODS: usize = 16384;

#[derive(Clone, Default)]
pub struct Method {
    /// Empty for a peer that is spoken to directly.
    pub destination: String,
    pub path: String,
    pub interface: String,
    pub member: String,
    pub signature: Vec<u8>,
    pub arguments: Vec<u32>,
    pub weight: u32,
}

pub struct Catalog {
    pub types: Types,
    pub methods: Vec<Method>,
    by_member: HashMap<Vec<u8>, Vec<usize>>,
    pub bus_names: Vec<String>,
    pub paths: Vec<String>,
    pub interfaces: Vec<String>,
    pub properties: Vec<String>,
    pub words: Vec<String>,
}

impl Catalog {
    /// One with no methods.
    pub fn new() -> Self {
        let list = |words: &str| words.split(' ').map(str::to_owned).collect();
        // Few, so that one message often names what another has claimed or asked for.
        Self {
            types: Types::new(),
            methods: Vec::new(),
            by_member: HashMap::new(),
            bus_names: list("org.example.A org.example.A org.example.A.B :1.0 :1.1"),
            paths: list("/ /a /a/b"),
            interfaces: list("org.example.A"),
            properties: list("A"),
            words: list(" a A=1 /a/ org.example.A"),
        }
    }

    pub fn parse(source: &str) -> Result<Self, String> {
        let mut catalog = Self::new();
        let mut next = Method { path: "/".into(), ..Method::default() };
        for mut line in lines(source) {
            catalog.read_line(&mut line, &mut next)?;
            line.finish()?;
        }
        Ok(catalog)
    }

    /// `next` holds what earlier lines have set for the next method.
    fn read_line(&mut self, line: &mut Line, next: &mut Method) -> Result<(), String> {
        let keep = |list: &mut Vec<String>, word: &str| {
            list.extend((!word.is_empty()).then(|| word.to_owned()));
            word.to_owned()
        };
        match line.word().to_ascii_lowercase().as_str() {
            "codec" => _ = line.word(),
            "destination" => {
                let name = line.word_that(|word| word.is_empty() || is_bus_name(word), "a bus name, or nothing")?;
                next.destination = keep(&mut self.bus_names, name);
            }
            "path" => next.path = keep(&mut self.paths, line.word_that(is_path, "an object path")?),
            "interface" => {
                next.interface = keep(&mut self.interfaces, line.word_that(is_interface, "an interface's name")?);
            }
            "property" => self.properties.push(line.word_that(|word| !word.is_empty(), "a property's name")?.into()),
            "word" => self.words.push(line.rest().into()),
            "method" if next.interface.is_empty() => return Err(line.expected("an `interface` line first")),
            "method" if self.methods.len() == MAX_METHODS => return Err(line.expected("16384 methods at most")),
            "method" => self.read_method(line, next.clone())?,
            _ => return Err(line.expected("`destination`, `path`, `interface`, `method`, `property` or `word`")),
        }
        Ok(())
    }

    fn read_method(&mut self, line: &mut Line, mut method: Method) -> Result<(), String> {
        method.member = line.word_that(is_member, "a method's name")?.into();
        method.weight = Form::USUAL_WEIGHT;
        while let Some(word) = Some(line.word()).filter(|word| !word.is_empty()) {
            if word == "weight" {
                method.weight = line.word().parse::<u16>().map_err(|_| line.expected("a number up to 65535"))?.into();
                break;
            }
            let (signature, hint) = word.split_once(':').unwrap_or((word, ""));
            let known = Hint::NAMES.iter().find(|(name, _)| *name == hint).map(|(_, hint)| *hint);
            let hint = known.or(hint.is_empty().then_some(Hint::None)).ok_or_else(|| {
                line.expected("`name`, `interface`, `member`, `property`, `rule` or `flags` after the colon")
            })?;
            method.signature.extend(signature.bytes());
            if !types::is_single(signature.as_bytes()) || method.signature.len() > types::MAX_SIGNATURE {
                return Err(line.expected("the signature of one argument, with 255 letters at most in all"));
            }
            method.arguments.push(self.types.add(signature.as_bytes(), hint));
        }
        if self.find(method.interface.as_bytes(), method.member.as_bytes(), &method.signature).is_none() {
            self.by_member.entry(method.member.clone().into()).or_default().push(self.methods.len());
            self.methods.push(method);
        }
        Ok(())
    }

    pub fn find(&self, interface: &[u8], member: &[u8], signature: &[u8]) -> Option<usize> {
        let fits = |method: &Method| method.interface.as_bytes() == interface && method.signature == signature;
        self.by_member.get(member)?.iter().copied().find(|index| fits(&self.methods[*index]))
    }
}

fn is_made_of(text: &str, others: &str) -> bool {
    !text.is_empty() && text.chars().all(|letter| letter.is_ascii_alphanumeric() || others.contains(letter))
}

pub fn is_member(text: &str) -> bool {
    text.len() <= 255 && is_made_of(text, "_") && !text.starts_with(|letter: char| letter.is_ascii_digit())
}

pub fn is_interface(text: &str) -> bool {
    text.len() <= 255 && text.contains('.') && text.split('.').all(is_member)
}

pub fn is_bus_name(text: &str) -> bool {
    match text.strip_prefix(':') {
        Some(unique) => text.len() <= 255 && text.contains('.') && unique.split('.').all(|part| is_made_of(part, "_-")),
        None => is_interface(&text.replace('-', "_")),
    }
}

pub fn is_path(text: &str) -> bool {
    text == "/" || text.strip_prefix('/').is_some_and(|rest| rest.split('/').all(|part| is_made_of(part, "_")))
}
