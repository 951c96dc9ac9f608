//! The least that a value of each type takes. A type with no least contains itself, and has no value at all.

use super::model::{Base, Count, MAX_NESTING, Rule, Type};
use crate::codec::Format;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Extent {
    pub bytes: u32,
    /// Whether every value takes just that many bytes.
    pub is_fixed: bool,
    pub values: u32,
    pub depth: u32,
}

impl Extent {
    fn leaf(bytes: usize, is_fixed: bool) -> Self {
        Self { bytes: bytes as u32, is_fixed, values: 1, depth: 0 }
    }

    fn of_format(format: Format) -> Self {
        Self::leaf(format.width(), format.is_fixed())
    }

    /// With `count` values of `inner` inside it.
    fn holding(self, inner: Self, count: u32) -> Self {
        Self {
            bytes: self.bytes.saturating_add(inner.bytes.saturating_mul(count)),
            is_fixed: self.is_fixed && inner.is_fixed,
            values: self.values.saturating_add(inner.values.saturating_mul(count)),
            depth: self.depth.max(inner.depth.saturating_add(1)),
        }
    }
}

/// `None` for a type whose every value nests too deeply.
pub(super) fn extents(types: &[Type]) -> Vec<Option<Extent>> {
    let mut extents = vec![None; types.len()];
    // Each round settles at least one more level of nesting.
    for _ in 0..=MAX_NESTING + 1 {
        let before = extents.clone();
        for (index, ty) in types.iter().enumerate() {
            extents[index] = extent(ty, &extents).filter(|extent| extent.depth as usize <= MAX_NESTING);
        }
        if extents == before {
            break;
        }
    }
    extents
}

fn extent(ty: &Type, known: &[Option<Extent>]) -> Option<Extent> {
    let of = |ty: u32| known[ty as usize];
    let prefix = |count| if let Count::Prefix(format) = count { format.width() } else { 0 };
    Some(match ty {
        Type::Pending | Type::Descriptor(_) => Extent::leaf(0, true),
        Type::Integer(integer) => Extent::of_format(integer.format),
        Type::Handle(_, _, Base::Integer(format)) => Extent::of_format(*format),
        Type::Handle(_, _, Base::Bytes(width)) => Extent::leaf((*width).into(), true),
        Type::String(text) => match text.count {
            Count::Fixed(size) => Extent::leaf(size as usize, text.pad <= 1),
            Count::Open => Extent::leaf(text.ending.len(), false),
            count => Extent::leaf(prefix(count), false),
        },
        Type::Array(array) => match array.count {
            Count::Fixed(count) => Extent::leaf(0, true).holding(of(array.element)?, count),
            count => Extent::leaf(prefix(count), false),
        },
        Type::Sized(format, inner) => Extent::of_format(*format).holding(of(*inner)?, 1),
        Type::Struct(layout) => layout.members.iter().try_fold(Extent::leaf(0, true), |all, member| {
            let own = if matches!(member.rule, Rule::Align(_)) { Extent::leaf(0, false) } else { of(member.ty)? };
            Some(all.holding(own, 1))
        })?,
        Type::Union(format, arms) => {
            let arms = arms.iter().filter_map(|arm| of(arm.layout));
            let (simplest, bytes) = (arms.clone().min_by_key(|arm| arm.values)?, arms.map(|arm| arm.bytes).min()?);
            Extent { bytes: bytes.saturating_add(format.width() as u32), is_fixed: false, ..simplest }
        }
    })
}
