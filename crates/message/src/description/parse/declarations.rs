//! Reading what stands at the top of a description.

use super::types::is_reserved;
use super::{Declared, MAX_ALL_MEMBERS, Parser};
use crate::codec::{Form, Resource, Style, Symbol, Usage};
use crate::description::model::*;
use crate::text::{Parsed, Tokens};

const MAX_GIVEN: usize = 256;
const DECLARATIONS: [&str; 11] =
    ["message", "event", "frame", "reply", "resource", "struct", "union", "type", "handshake", "endian", "include"];

/// What a message gives its frame.
#[derive(Clone, Copy, Default)]
struct Heading {
    /// `Some(None)` is `_`.
    tag: Option<Option<u64>>,
    target: Option<TypeId>,
    place: usize,
}

impl Parser {
    pub(super) fn declaration(&mut self, tokens: &mut Tokens) -> Parsed<()> {
        let place = tokens.place();
        match tokens.keyword(DECLARATIONS)? {
            "endian" => self.is_big_endian = tokens.keyword(["little", "big"])? == "big",
            "message" => self.message(tokens)?,
            "event" => {
                let name = self.name(tokens, "the name of the event")?;
                let heading = self.heading(tokens, false)?;
                let layout = self.framed(tokens, heading, false)?;
                self.out.events.push((name, layout));
            }
            "handshake" => loop {
                let place = self.place(tokens.place());
                let name = self.name(tokens, "the name of a message")?;
                self.handshake.push((name, place));
                if !tokens.take(",") {
                    break;
                }
            },
            word @ ("frame" | "reply") => {
                if word == "reply" {
                    tokens.require("frame")?;
                }
                let frame = self.fields(tokens, true)?;
                if frame.members.iter().filter(|member| member.rule == Rule::Body).count() != 1 {
                    return Err(tokens.error_at(place, "expected the word `body` once in this frame".into()));
                }
                self.has_reply_frame |= word == "reply";
                if word == "reply" || !self.has_reply_frame {
                    self.out.frames[0] = frame.clone();
                }
                if word == "frame" {
                    self.out.frames[1] = frame;
                }
                if !self.out.forms.is_empty() || !self.out.events.is_empty() {
                    return Err(tokens.error_at(place, "expected frames to come before all messages and events".into()));
                }
            }
            word => self.named(tokens, word)?,
        }
        Ok(())
    }

    fn named(&mut self, tokens: &mut Tokens, kind: &str) -> Parsed<()> {
        let (place, is_reserved) = (tokens.place(), is_reserved(tokens.word()));
        let name = self.name(tokens, &format!("the name of the {kind}"))?;
        if is_reserved || self.declared.contains_key(&name) {
            return Err(tokens.error_at(place, format!("expected a new name, but {} is taken", self.spelling(name))));
        }
        let declared = match kind {
            "resource" => Declared::Resource(self.resource(tokens, name)?),
            "union" => Declared::Type(self.union(tokens, place)?),
            "struct" => {
                let layout = self.fields(tokens, false)?;
                Declared::Type(self.add(Type::Struct(layout), place))
            }
            _ => {
                tokens.require("=")?;
                Declared::Type(self.ty(tokens)?)
            }
        };
        self.declared.insert(name, declared);
        Ok(())
    }

    fn resource(&mut self, tokens: &mut Tokens, name: Symbol) -> Parsed<u16> {
        tokens.require("=")?;
        let place = tokens.place();
        let ty = self.ty(tokens)?;
        let (base, parent) = match &self.out.types[ty as usize] {
            Type::Integer(integer) => (Base::Integer(integer.format), None),
            Type::String(Text { count: Count::Fixed(width @ 1..=255), style: Style::Bytes, .. }) => {
                (Base::Bytes(*width as u8), None)
            }
            Type::Handle(parent, Usage::Uses, base) => (*base, Some(*parent)),
            _ => {
                let message = "expected an integer, `bytes(N)` with N up to 255, or a resource that is declared above";
                return Err(tokens.error_at(place, message.into()));
            }
        };
        let lineage = std::iter::successors(parent, |kind| self.out.resources[usize::from(*kind)].parent);
        let index = u16::try_from(self.bases.len()).ok().filter(|_| lineage.count() < MAX_NESTING);
        let index = index.ok_or_else(|| tokens.error_at(place, "expected fewer kinds of resource".into()))?;
        let first = if tokens.take("from") { tokens.number()? } else { 1 };
        let mut given = Vec::new();
        if tokens.take("{") {
            while !tokens.take("}") {
                self.given += 1;
                if self.given > MAX_GIVEN {
                    return Err(tokens.expected(&format!("{MAX_GIVEN} handles at most that exist from the start")));
                }
                given.push(tokens.signed()?);
                tokens.take(",");
            }
        }
        self.bases.push(base);
        self.out.resources.push(Resource { name, parent, first, given });
        Ok(index)
    }

    fn union(&mut self, tokens: &mut Tokens, place: usize) -> Parsed<TypeId> {
        tokens.require(":")?;
        let integer = self.integer(tokens)?;
        tokens.require("{")?;
        let mut arms: Vec<Arm> = Vec::new();
        let mut taken = std::collections::HashSet::new();
        while arms.is_empty() || !tokens.take("}") {
            let place = tokens.place();
            let name = self.name(tokens, "the name of an arm")?;
            let next = arms.last().map_or(0, |last| last.tag.wrapping_add(1));
            let tag = integer.raw(if tokens.take("=") { integer.constant(tokens)? } else { next });
            if !taken.insert(Ok(name)) || !taken.insert(Err(tag)) {
                return Err(tokens.error_at(place, "expected an arm with a name and a tag of its own".into()));
            }
            let layout = if tokens.is_before("{") { self.fields(tokens, false)? } else { Struct::default() };
            arms.push(Arm { name, tag, layout: self.add(Type::Struct(layout), place) });
            tokens.take(",");
        }
        Ok(self.add(Type::Union(integer.format, arms), place))
    }

    fn heading(&mut self, tokens: &mut Tokens, from_sender: bool) -> Parsed<Heading> {
        let mut heading = Heading { place: tokens.place(), ..Heading::default() };
        if tokens.take("on") {
            let usage = if tokens.take("consumes") { Usage::Consumes } else { Usage::Uses };
            heading.target = Some(self.named_type(tokens, Some(if from_sender { usage } else { Usage::MayUse }))?);
        }
        if tokens.take("=") {
            heading.tag = Some(if tokens.take("_") { None } else { Some(tokens.signed()?) });
        }
        Ok(heading)
    }

    fn message(&mut self, tokens: &mut Tokens) -> Parsed<()> {
        let place = tokens.place();
        let name = self.name(tokens, "the name of the message")?;
        if self.messages.insert(name, self.out.forms.len()).is_some() {
            return Err(
                tokens.error_at(place, format!("expected a new name, but there is a message {}", self.spelling(name)))
            );
        }
        let heading = self.heading(tokens, true)?;
        let weight = if tokens.take("weight") { tokens.number::<u16>()?.into() } else { Form::USUAL_WEIGHT };
        let layout = self.framed(tokens, heading, true)?;
        let mut reply = None;
        if tokens.take("->") {
            let place = tokens.place();
            let tag = if tokens.is_before("{") { None } else { Some(Some(tokens.signed()?)) };
            reply = Some(self.framed(tokens, Heading { tag, target: None, place }, false)?);
        }
        self.out.forms.push(Form { name, weight, outlets: Vec::new() });
        self.out.layouts.push((layout, reply));
        Ok(())
    }

    /// Reads the fields of a message, and makes one struct of them and the frame.
    fn framed(&mut self, tokens: &mut Tokens, heading: Heading, from_sender: bool) -> Parsed<TypeId> {
        let body = self.fields(tokens, false)?;
        let mut all = self.out.frames[usize::from(from_sender)].clone();
        self.head(&mut all, heading, from_sender).map_err(|fault| tokens.error_at(heading.place, fault.into()))?;
        for member in all.members.iter_mut().filter(|member| member.name != 0) {
            if body.members.iter().any(|own| own.name == member.name) {
                member.name = self.symbol(&format!("frame_{}", self.out.names[member.name as usize]));
            }
        }
        let (at, count) =
            (all.members.iter().position(|member| member.rule == Rule::Body).unwrap_or(0), body.members.len());
        let moved = |index: usize| if index > at { index + count - 1 } else { index };
        for measure in &mut all.measures {
            (measure.member, measure.part) =
                (moved(measure.member), moved(measure.part.start)..moved(measure.part.end));
        }
        let inner = body.measures.into_iter().map(|measure| Measure {
            member: measure.member + at,
            part: measure.part.start + at..measure.part.end + at,
            ..measure
        });
        all.measures.splice(0..0, inner);
        all.members.splice(at..=at, body.members);
        self.members += all.members.iter().map(Member::weight).sum::<usize>();
        if self.members > MAX_ALL_MEMBERS {
            return Err(tokens.error_at(heading.place, format!("expected {MAX_ALL_MEMBERS} fields at most in all")));
        }
        all.finish().map_err(|fault| tokens.error_at(heading.place, fault))?;
        Ok(self.add(Type::Struct(all), heading.place))
    }

    /// Puts the tag and the target of a message into its copy of the frame.
    fn head(&self, frame: &mut Struct, heading: Heading, from_sender: bool) -> Result<(), &'static str> {
        match (frame.members.iter_mut().find(|member| member.rule == Rule::Tag(None)), heading.tag) {
            (None, Some(_)) => return Err("expected no tag, as no `frame` above has a field `= tag`"),
            (Some(_), None) if from_sender => return Err("expected `=` and a tag, or `= _` for any"),
            (Some(member), Some(tag)) => {
                if let (Type::Integer(integer), Some(tag)) = (&self.out.types[member.ty as usize], tag)
                    && !integer.holds(tag)
                {
                    return Err("expected a tag that fits the frame's field");
                }
                member.rule = Rule::Tag(tag);
            }
            _ => {}
        }
        match (frame.members.iter_mut().find(|member| member.rule == Rule::Target), heading.target) {
            (None, Some(_)) => return Err("expected no `on`, as no `frame` above has a field `= target`"),
            (Some(member), Some(target)) => member.ty = target,
            _ => {}
        }
        Ok(())
    }
}
