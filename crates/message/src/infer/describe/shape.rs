//! The fields of one recorded message, in the words of a description.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::field::{Kind, Role, is_printable};
use crate::infer::is_text;
use crate::number::Format;
use crate::sequence::{Reference, Send};
use crate::text::quoted;

/// A longer stretch is bytes, and not a row of integers.
const LONGEST_ROW: usize = 48;
const MOST_EXAMPLES: usize = 4;
const LONGEST_EXAMPLE: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum What {
    Integer(Format),
    /// `string` or `bytes`, and its options.
    String(&'static str, Vec<String>),
    /// It counts the items with these indices.
    Size(Format, Range<usize>),
    Header(Role, Format),
    Align(u8),
    Handle(usize),
}

#[derive(Clone, Debug)]
pub(super) struct Item {
    pub what: What,
    /// Of a string, its content alone.
    pub bytes: Vec<u8>,
    /// All of it.
    pub range: Range<usize>,
}

/// How a message is to be read.
#[derive(Clone, Copy)]
pub(super) struct Reading<'a> {
    pub is_big_endian: bool,
    /// Messages of its type differ in size, and so from this offset on its last stretch is one string.
    pub varies_from: Option<usize>,
    /// Whether its size is known beforehand, so that no field may end early.
    pub is_fixed: bool,
    pub resource: &'a dyn Fn(&Reference) -> Option<usize>,
}

fn string(content: &[u8], mut options: Vec<String>, may_end: bool) -> (What, Vec<u8>) {
    let text = content.strip_suffix(&[0]).filter(|text| may_end && is_text(text) && !text.is_empty());
    options.extend(text.map(|_| "nul".into()));
    let content = text.unwrap_or(content);
    (What::String(if is_text(content) { "string" } else { "bytes" }, options), content.to_vec())
}

impl Reading<'_> {
    /// The items of `part` of a message. Lengths that count anything outside it are left out.
    pub fn items(&self, send: &Send, part: Range<usize>) -> Vec<Item> {
        let is_inside = |range: Range<usize>| part.start <= range.start && range.end <= part.end;
        let fields = send
            .fields
            .iter()
            .filter(|field| is_inside(field.range()) && field.length().is_none_or(|length| is_inside(length.span())));
        let references = send.references.iter().filter(|one| is_inside(one.target()) && (self.resource)(one).is_some());
        let spans: Vec<_> = fields.clone().filter_map(|field| Some(field.length()?.span())).collect();
        let marked = fields.clone().map(|field| field.range()).chain(references.clone().map(Reference::target));
        let edges: BTreeSet<_> = marked
            .chain(spans.iter().cloned())
            .chain([part.clone()])
            .flat_map(|range| [range.start, range.end])
            .collect();
        let (mut items, mut sizes, mut at) = (Vec::new(), Vec::new(), part.start);
        let mut fields = fields.peekable();
        while at < part.end || fields.peek().is_some() {
            let next = edges.range(at + 1..).next().copied().unwrap_or(part.end);
            let item = |what, range: Range<usize>| Item { what, bytes: send.bytes[range.clone()].to_vec(), range };
            if let Some(field) = fields.next_if(|field| field.range().start <= at) {
                let own = field.range();
                items.push(match field.kind {
                    Kind::Length(length)
                        if length.span().start == own.end
                            && !length.frame
                            && edges.range(own.end + 1..).next().is_none_or(|edge| *edge >= length.span().end) =>
                    {
                        let (what, bytes) = string(&send.bytes[length.span()], vec![self.name(length.format)], true);
                        Item { what, bytes, range: own.start..length.span().end }
                    }
                    Kind::Length(length) => {
                        sizes.push((items.len(), length.span()));
                        item(What::Size(length.format, 0..0), own)
                    }
                    Kind::Header(role, format) => item(What::Header(role, format), own),
                    Kind::Padding(multiple) => item(What::Align(multiple), own),
                    Kind::Handle(_) => item(What::String("bytes", vec![own.len().to_string()]), own),
                });
            } else if let Some(reference) = references.clone().find(|one| one.target() == (at..next)) {
                items.extend((self.resource)(reference).map(|resource| item(What::Handle(resource), at..next)));
            } else {
                let is_counted = spans.contains(&(at..next));
                self.stretch(send, at..next, is_counted, next == send.bytes.len(), &mut items);
            }
            at = items.last().map_or(next, |last| last.range.end).max(at);
        }
        let is_counted_empty = sizes.iter().any(|(_, span)| span.start == part.end);
        if is_counted_empty || self.varies_from == Some(part.end) {
            items.push(Item { what: What::String("bytes", Vec::new()), bytes: Vec::new(), range: part.end..part.end });
        }
        for (index, span) in sizes {
            let first = items.iter().position(|item| item.range.start >= span.start).unwrap_or(items.len());
            let end = items
                .iter()
                .rposition(|item| item.range.end <= span.end && item.range.start < span.end)
                .map_or(0, |last| last + 1);
            let end = if span.start == part.end { items.len() } else { end };
            let first = if span.start == part.end { end - 1 } else { first };
            if let What::Size(format, _) = items[index].what {
                // With nothing to count, it is an integer like any other.
                items[index].what = if first < end { What::Size(format, first..end) } else { What::Integer(format) };
            }
        }
        items
    }

    /// The items of a line of text: the handles in it, and the text around them.
    pub fn line(&self, send: &Send, part: Range<usize>) -> Vec<Item> {
        let item = |what, range: Range<usize>| Item { what, bytes: send.bytes[range.clone()].to_vec(), range };
        let (mut items, mut at) = (Vec::new(), part.start);
        for reference in &send.references {
            let target = reference.target();
            let Some(resource) = (self.resource)(reference).filter(|_| at <= target.start && target.end <= part.end)
            else {
                continue;
            };
            items.push(item(What::String("string", vec![(target.start - at).to_string()]), at..target.start));
            at = target.end;
            items.push(item(What::Handle(resource), target));
        }
        items.push(item(What::String("string", Vec::new()), at..part.end));
        items
    }

    /// The items before `end`: the header's fields, the frame's length as a plain integer, and integers between them.
    pub fn header(&self, send: &Send, end: usize) -> Vec<Item> {
        let mut known = send
            .fields
            .iter()
            .filter_map(|field| match field.kind {
                Kind::Header(role, format) => Some((field.range(), What::Header(role, format))),
                Kind::Length(length) if length.frame => Some((field.range(), What::Integer(length.format))),
                _ => None,
            })
            .peekable();
        let (mut items, mut at) = (Vec::new(), 0);
        while at < end {
            let gap = known.peek().map_or(end, |(range, _)| range.start) - at;
            let width = [4, 2].into_iter().find(|width| *width <= gap).unwrap_or(1);
            let between = (at..at + width, What::Integer(Format::fixed(width, self.is_big_endian)));
            let (range, what) = known.next_if(|_| gap == 0).unwrap_or(between);
            at = range.end;
            items.push(Item { what, bytes: send.bytes[range.clone()].to_vec(), range });
        }
        items
    }

    /// Bytes that nothing explains: text, integers, or just bytes.
    fn stretch(&self, send: &Send, range: Range<usize>, is_counted: bool, is_last: bool, items: &mut Vec<Item>) {
        let open = self.varies_from.filter(|_| is_last).map_or(range.end, |from| from.clamp(range.start, range.end));
        let mut at = range.start;
        while at < range.end {
            let (rest, until_open) = (&send.bytes[at..range.end], open.saturating_sub(at));
            let text = rest.iter().take_while(|byte| is_printable(**byte)).count();
            let zeros = rest[text..].iter().take_while(|byte| **byte == 0).count();
            let width = [4, 2, 1].into_iter().find(|width| *width <= until_open);
            let is_open = is_last && self.varies_from.is_some();
            let ((what, bytes), size) = match width {
                _ if (is_counted && at == range.start)
                    || (is_last && text == rest.len() && text >= 3 && !self.is_fixed) =>
                {
                    (string(rest, Vec::new(), true), rest.len())
                }
                _ if text >= 3 && zeros == 1 && !self.is_fixed => (string(&rest[..=text], Vec::new(), true), text + 1),
                _ if text >= 3 && zeros >= 2 => {
                    (string(&rest[..text], vec![(text + zeros).to_string()], false), text + zeros)
                }
                Some(width) if at - range.start < LONGEST_ROW => {
                    ((What::Integer(Format::fixed(width, self.is_big_endian)), rest[..width].to_vec()), width)
                }
                _ if is_open => ((What::String("bytes", Vec::new()), rest.to_vec()), rest.len()),
                _ => ((What::String("bytes", vec![rest.len().to_string()]), rest.to_vec()), rest.len()),
            };
            items.push(Item { what, bytes, range: at..at + size });
            at += size;
        }
    }

    /// Without its byte order, if that is the description's.
    pub fn name(&self, format: Format) -> String {
        format
            .name()
            .strip_suffix(if self.is_big_endian { "be" } else { "le" })
            .filter(|_| format.is_fixed())
            .unwrap_or(format.name())
            .into()
    }

    /// The fields for `rows`, which have one shape. In a frame the type is the tag, and elsewhere a constant.
    pub fn fields(&self, rows: &[Vec<Item>], is_frame: bool) -> Vec<String> {
        let mut names: Vec<String> = Vec::new();
        for item in &rows[0] {
            let stem = match item.what {
                What::Integer(_) if is_frame => "header",
                What::Integer(_) => "number",
                What::String("string", _) => "text",
                What::String(..) => "data",
                What::Size(..) => "size",
                What::Header(Role::Type, _) => "op",
                What::Header(Role::Counter, _) => "serial",
                What::Header(Role::DescriptorCount, _) => "fds",
                What::Align(_) => "align",
                What::Handle(_) => "handle",
            };
            let earlier = names.iter().filter(|name| name.starts_with(stem)).count();
            names.push(if earlier == 0 { stem.into() } else { format!("{stem}{}", earlier + 1) });
        }
        let field = |(index, item): (usize, &Item)| {
            let column = rows.iter().map(|row| &row[index].bytes);
            let values = |format: Format| column.clone().filter_map(move |bytes| Some(format.read(bytes)?.0));
            let ty = match &item.what {
                What::Align(multiple) => return format!("align({multiple})"),
                What::Integer(format) => {
                    let (least, most) = (values(*format).min().unwrap_or(0), values(*format).max().unwrap_or(0));
                    let number = |value: u64| if value > 0xffff { format!("{value:#x}") } else { value.to_string() };
                    format!("range({}, {}, {})", self.name(*format), number(least), number(most))
                }
                What::String(kind, options) => {
                    let seen: BTreeSet<_> = column.filter(|bytes| bytes.len() <= LONGEST_EXAMPLE).collect();
                    let examples = seen.into_iter().take(MOST_EXAMPLES).map(|bytes| quoted(bytes));
                    let options: Vec<_> = options.iter().cloned().chain(examples).collect();
                    if options.is_empty() { kind.to_string() } else { format!("{kind}({})", options.join(", ")) }
                }
                What::Size(format, part) => {
                    // Alignment has no name by which a part could end.
                    let is_named = |index: &usize| !matches!(rows[0][*index].what, What::Align(_));
                    let (first, last) = (part.start, part.clone().rfind(is_named).unwrap_or(part.start));
                    let part = match (first == last, first == index + 1 && part.end == names.len()) {
                        (_, true) => "rest".into(),
                        (true, _) => names[first].clone(),
                        _ => format!("{}..{}", names[first], names[last]),
                    };
                    format!("{} = size({part})", self.name(*format))
                }
                What::Header(role, format) => {
                    let first = values(*format).next().unwrap_or(0);
                    let rule = match role {
                        Role::Type if is_frame => "tag".into(),
                        Role::Type => first.to_string(),
                        Role::Counter => format!("counter({})", first as u32),
                        Role::DescriptorCount => "descriptors".into(),
                    };
                    format!("{} = {rule}", self.name(*format))
                }
                What::Handle(resource) => format!("Handle{}", resource + 1),
            };
            format!("{}: {ty}", names[index])
        };
        rows[0].iter().enumerate().map(field).collect()
    }
}
