//! Finding the code of a Rust panic, with or without symbols.

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction};
use memchr::memmem;

use crate::elf::Elf;
use crate::module::Module;
use crate::symbols;

/// The class that marks an exception as Rust's, as it lies in memory. Older releases wrote it as a
/// big-endian number.
const EXCEPTION_CLASSES: [&[u8; 8]; 2] = [b"MOZ\0RUST", b"TSUR\0ZOM"];

/// Every build of Rust's standard library holds these words of its panic handler.
pub fn has_rust_runtime(elf: &Elf) -> bool {
    let finder = memmem::Finder::new("while processing panic");
    elf.data.iter().chain(&elf.code).any(|segment| finder.find(segment).is_some())
}

/// Instructions that every unwinding panic passes after its hook, and nothing else does.
pub fn sites(module: &Module) -> Vec<u64> {
    let named: Vec<u64> = (module.symbols().iter())
        .filter(|symbol| is_rust_panic(symbol.raw_name(&module.elf)))
        .map(|symbol| symbol.range.start)
        .collect();
    if !named.is_empty() {
        return named;
    }
    let mut sites = Vec::new();
    for code in &module.elf.code {
        for class in EXCEPTION_CLASSES {
            let found = memmem::find_iter(code, class).map(|offset| code.address + offset as u64);
            sites.extend(found.filter_map(|immediate| store_of_class(module, immediate)));
        }
    }
    sites
}

fn is_rust_panic(raw: &[u8]) -> bool {
    memmem::find(raw, b"rust_panic").is_some()
        && matches!(
            symbols::readable(&String::from_utf8_lossy(raw)).as_str(),
            "rust_panic" | "__rustc::rust_panic" | "std::panicking::rust_panic"
        )
}

/// The instruction that holds the class at `immediate`, if it goes on to write it to an exception.
/// Code that catches exceptions, in any language, only compares it.
fn store_of_class(module: &Module, immediate: u64) -> Option<u64> {
    let mut rest = instructions(module, immediate)?.skip_while(|instruction| instruction.next_ip() <= immediate);
    let load = rest.next().filter(|load| load.code() == Code::Mov_r64_imm64)?;
    (rest.take_while(|next| next.flow_control() == FlowControl::Next))
        .any(|next| next.code() == Code::Mov_rm64_r64 && next.op1_register() == load.op0_register())
        .then_some(load.ip())
}

/// Whether the function at `address` never returns, as is true of every link from `panic!` to the
/// panic site or to `abort`. That is all that tells those links from their caller once stripped.
pub fn never_returns(module: &Module, address: u64) -> bool {
    instructions(module, address)
        .is_some_and(|mut all| all.all(|instruction| instruction.flow_control() != FlowControl::Return))
}

fn instructions(module: &Module, address: u64) -> Option<impl Iterator<Item = Instruction>> {
    let function = module.function_at(address)?;
    let bytes = module.elf.code_at(function.clone())?;
    Some(Decoder::with_ip(64, bytes, function.start, DecoderOptions::NONE).into_iter())
}
