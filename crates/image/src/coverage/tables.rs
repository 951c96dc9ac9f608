//! Tables of function pointers, by which brokers often dispatch messages.

use std::collections::BTreeMap;

use object::{Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

use crate::elf::Elf;

/// The largest row of a table: a name, a signature and a few flags beside the pointer.
const WIDEST_ROW: u64 = 64;

/// The functions in each.
pub fn of_pointers(elf: &Elf, is_function: impl Fn(u64) -> bool) -> Vec<Vec<u64>> {
    let Some(object) = elf.object() else { return Vec::new() };
    let holds_data = |name: &str| name.starts_with(".data") || name.starts_with(".rodata");
    let sections = Vec::from_iter(object.sections().filter(|section| section.name().is_ok_and(holds_data)));
    let mut slots = BTreeMap::new();
    for section in &sections {
        let words = section.data().unwrap_or_default().as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        let places = (0..).map(|index: u64| section.address().wrapping_add(8 * index));
        slots.extend(places.zip(words).filter(|&(_, word)| is_function(word)));
    }
    // Not every linker writes the value in place as well.
    for (place, relocation) in object.dynamic_relocations().into_iter().flatten() {
        let symbol = match (relocation.target(), object.dynamic_symbol_table()) {
            (RelocationTarget::Symbol(index), Some(table)) => table.symbol_by_index(index).map_or(0, |it| it.address()),
            _ => 0,
        };
        let value = symbol.wrapping_add_signed(relocation.addend());
        if is_function(value) && sections.iter().any(|section| place.wrapping_sub(section.address()) < section.size()) {
            slots.insert(place, value);
        }
    }
    let slots = Vec::from_iter(slots);
    let tables = slots.chunk_by(|(one, _), (next, _)| next - one <= WIDEST_ROW);
    tables.map(|table| table.iter().map(|&(_, function)| function).collect()).collect()
}
