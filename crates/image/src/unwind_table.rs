//! The functions that `.eh_frame` lists, which stripping leaves in place.

use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindSection};

use crate::elf::Elf;

pub struct Function {
    pub range: Range<u64>,
    /// Exceptions enter it at places that no branch leads to.
    pub has_landing_pads: bool,
    /// Its range starts a byte early, inside whatever lies before it.
    pub is_signal_return: bool,
}

/// Sorted by address. A damaged table yields the entries before the damage.
pub fn functions(elf: &Elf) -> Vec<Function> {
    let Some(section) = &elf.eh_frame else { return Vec::new() };
    let bases = BaseAddresses::default().set_eh_frame(section.address);
    let table = EhFrame::new(section, LittleEndian);
    let mut entries = table.entries(&bases);
    let mut functions = Vec::new();
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(EhFrame::cie_from_offset)
            && entry.initial_address() < entry.end_address()
        {
            functions.push(Function {
                range: entry.initial_address()..entry.end_address(),
                has_landing_pads: entry.lsda().is_some(),
                is_signal_return: entry.is_signal_trampoline(),
            });
        }
    }
    functions.sort_unstable_by_key(|function| function.range.start);
    functions
}

/// The index of the item whose range holds `address`, among items sorted by their start.
pub fn position<T>(items: &[T], address: u64, range: impl Fn(&T) -> &Range<u64>) -> Option<usize> {
    let index = items.partition_point(|item| range(item).start <= address).checked_sub(1)?;
    range(&items[index]).contains(&address).then_some(index)
}
