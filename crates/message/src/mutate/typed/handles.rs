//! Choosing handles: right ones for a generated message, and stale, foreign and duplicate ones for a mutated one.

use super::Typed;
use crate::codec::{Node, Object, Purpose, Style, Usage, Value};
use crate::mutate::Mutator;
use crate::mutate::values::{edge_value, nudged};

/// Makes `node` name `object`. The bytes of one from a reply are copied in each run, so zeros will do.
fn point(node: &mut Node, object: &Object) {
    node.origin = object.origin;
    node.value = match node.value {
        Value::String { start, .. } => Value::String { start, len: 0, style: Style::Fixed },
        _ => Value::Integer { value: object.value, bits: 64, signed: false },
    };
}

impl Mutator {
    /// Fills the handles that the nodes from `first` on use. Those that they create are numbered as they are encoded.
    pub(super) fn choose_handles(&mut self, typed: &mut Typed, first: usize) {
        let (objects, mut previous) = (&typed.speaker.objects, None);
        for node in typed.tree.nodes[first..].iter_mut().filter(|node| node.value == Value::None) {
            let Purpose::Handle { resource, usage } = node.purpose else { continue };
            if usage == Usage::Creates || (usage == Usage::MayUse && self.dice.one_in(3)) {
                continue;
            }
            let is_stale = typed.is_wild && self.dice.one_in(12);
            let stale =
                objects.here().rfind(|object| is_stale && !object.is_live && objects.is_a(object.resource, resource));
            // Few messages make sense with one resource in two of their places.
            let others = objects.live(resource).filter(|object| Some(*object) != previous);
            let chosen = stale
                .or_else(|| if self.dice.one_in(3) { others.clone().next_back() } else { self.dice.choose(others) });
            if let Some(object) = chosen.or_else(|| objects.live(resource).next()) {
                point(node, object);
                previous = Some(object);
            }
        }
    }

    /// The speaker stands before the message.
    pub(super) fn change_handle(&mut self, typed: &mut Typed, index: usize, resource: u16) -> Option<()> {
        let (objects, old) = (&typed.speaker.objects, typed.tree.item(index).handle_value().unwrap_or(0));
        let node = &mut typed.tree.nodes[index];
        let max =
            if let Value::Integer { bits, .. } = node.value { u64::MAX >> (64 - bits.clamp(1, 64)) } else { u64::MAX };
        let others = objects.list.iter().filter(|object| {
            object.origin.map_or(object.value != old, |origin| Some(origin) != node.origin) && object.value <= max
        });
        let is_alike =
            |object: &&Object| object.connection == objects.connection && objects.is_a(object.resource, resource);
        let chosen = match self.dice.below(8) {
            0..=3 => self.dice.choose(others.filter(is_alike).filter(|object| object.is_live))?,
            4..=5 => self.dice.choose(others.filter(is_alike).filter(|object| !object.is_live))?,
            6 => self.dice.choose(others.filter(|object| !is_alike(object)))?,
            _ => {
                // The bytes that are left of a string are the recorded ones, or zeros.
                node.origin = None;
                if let Value::Integer { value, .. } = &mut node.value {
                    *value = max
                        & if self.dice.one_in(2) {
                            nudged(&mut self.dice, old)
                        } else {
                            edge_value(&mut self.dice, max)
                        };
                }
                return Some(());
            }
        };
        point(node, chosen);
        Some(())
    }
}
