//! Finding the zeros that keep what follows a string aligned.

use crate::field::{Field, Kind};
use crate::sequence::Send;

/// A string or blob with a four-byte length right before it.
struct Item {
    message: usize,
    /// Where its length lies.
    at: usize,
    end: usize,
    /// The end of the span or message that holds it.
    limit: usize,
}

pub(super) fn mark(sends: &mut [Send]) {
    let mut items: Vec<_> = sends.iter().enumerate().flat_map(|(message, send)| items(message, send)).collect();
    let zeros_to = |item: &Item, multiple: usize| {
        let end = item.end.next_multiple_of(multiple);
        end <= item.limit && sends[item.message].bytes[item.end..end].iter().all(|byte| *byte == 0)
    };
    // A NUL after each string that its length leaves out. It shows where padding alone cannot explain it.
    let is_terminated = items.iter().all(|item| item.end < item.limit && sends[item.message].bytes[item.end] == 0)
        && items.iter().any(|item| item.end + 1 == item.limit && !item.limit.is_multiple_of(4));
    if is_terminated {
        items.iter_mut().for_each(|item| item.end += 1);
        items.retain(|item| item.end < item.limit);
    }
    let is_whole = |item: &Item| is_terminated || item.limit.is_multiple_of(4);
    let is_padded = items.iter().all(|item| item.at.is_multiple_of(4) && is_whole(item) && zeros_to(item, 4))
        && items.iter().any(|item| !item.end.is_multiple_of(4));
    if !is_padded {
        return;
    }
    let mut found = Vec::new();
    for siblings in items.chunk_by(|one, other| (one.message, one.limit) == (other.message, other.limit)) {
        let multiple =
            if is_terminated && siblings.len() > 1 && siblings.iter().all(|item| zeros_to(item, 8)) { 8 } else { 4 };
        found.extend(
            siblings.iter().map(|item| (item.message, item.end..item.end.next_multiple_of(multiple), multiple)),
        );
    }
    for (message, range, multiple) in found {
        let send = &mut sends[message];
        let is_marked = send
            .fields
            .iter()
            .any(|field| matches!(field.kind, Kind::Padding(_)) && field.range().start == range.start);
        if send.is_plain(&range) && !is_marked {
            send.mark(Field::new(range.start, range.len(), Kind::Padding(multiple as u8)));
        }
    }
}

fn items(message: usize, send: &Send) -> impl Iterator<Item = Item> {
    send.lengths().filter_map(move |(index, length)| {
        let (own, span) = (send.fields[index].range(), length.span());
        let holds_fields = send.fields.iter().any(|field| span.contains(&field.range().start));
        let holders = send.lengths().map(|(_, outer)| outer.span()).filter(|outer| outer.contains(&own.start));
        let limit = holders.map(|outer| outer.end).min().unwrap_or(send.bytes.len());
        let is_item = !length.frame && own.len() == 4 && own.end == span.start && !holds_fields;
        is_item.then_some(Item { message, at: own.start, end: span.end, limit })
    })
}
