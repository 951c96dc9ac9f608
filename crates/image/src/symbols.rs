//! Function names from the symbol tables.

use std::borrow::Cow;
use std::ops::Range;

use object::{Object, ObjectSymbol, SymbolKind};

use crate::elf::Elf;

pub struct Symbol {
    pub range: Range<u64>,
    /// Where the name lies in the file: few are ever read.
    name: Range<usize>,
}

impl Symbol {
    pub fn raw_name<'a>(&self, elf: &'a Elf) -> &'a [u8] {
        &elf.bytes()[self.name.clone()]
    }
}

/// The functions of both tables, sorted, one for each address. Those with no size are left out: in a
/// stripped library the nearest symbol below an address is usually another function.
pub fn functions(elf: &Elf) -> Vec<Symbol> {
    let Some(object) = elf.object() else { return Vec::new() };
    let mut symbols: Vec<Symbol> = (object.symbols().chain(object.dynamic_symbols()))
        .filter(|symbol| symbol.kind() == SymbolKind::Text && !symbol.is_undefined() && symbol.size() > 0)
        .filter_map(|symbol| {
            let name = symbol.name_bytes().ok()?;
            let at = elf.bytes().element_offset(name.first()?)?;
            let range = symbol.address()..symbol.address().checked_add(symbol.size())?;
            Some(Symbol { range, name: at..at + name.len() })
        })
        .collect();
    // Of aliases the shortest is the familiar one: `malloc`, not `__libc_malloc`.
    symbols.sort_by_key(|symbol| (symbol.range.start, symbol.name.len()));
    symbols.dedup_by_key(|symbol| symbol.range.start);
    symbols
}

/// The address of a global variable that the file defines.
pub fn variable(elf: &Elf, name: &str) -> Option<u64> {
    let object = elf.object()?;
    let mut variables = (object.dynamic_symbols().chain(object.symbols()))
        .filter(|symbol| symbol.kind() == SymbolKind::Data && !symbol.is_undefined());
    variables.find(|symbol| symbol.name() == Ok(name)).map(|symbol| symbol.address())
}

/// The name as in the source, without what changes between builds: Rust's hashes, symbol versions,
/// and the suffixes of a compiler's clones (`.cold`, `.isra.0`).
pub fn readable(raw: &str) -> String {
    let name = raw.split('@').next().unwrap_or(raw);
    // Rust's older mangling has dots of its own, all before the hash.
    let hash = if name.starts_with("_ZN") { name.rfind("17h").unwrap_or(0) } else { 0 };
    let end = name[hash..].find('.').map_or(name.len(), |dot| hash + dot);
    let is_symbol = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.$".contains(&byte));
    let name = if is_symbol && end > 0 { &name[..end] } else { name };
    addr2line::demangle_auto(Cow::Borrowed(name), None).into_owned()
}

#[cfg(test)]
mod tests {
    use super::readable;

    #[test]
    fn names_lose_what_changes_between_builds() {
        for (raw, name) in [
            ("on_resize.isra.0.cold", "on_resize"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("_ZN6Broker6handleEi.cold", "Broker::handle(int)"),
            ("_ZN6broker6handle17h0123456789abcdefE.llvm.42", "broker::handle"),
            ("_ZN26_$LT$a..B$u20$as$u20$C$GT$1f17h0123456789abcdefE", "<a::B as C>::f"),
            ("_RNvCsfLfy6EI15iL_7___rustc10rust_panic", "__rustc::rust_panic"),
        ] {
            assert_eq!(readable(raw), name);
        }
    }
}
