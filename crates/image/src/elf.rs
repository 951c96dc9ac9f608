//! The layout of an ELF file. Addresses here are the file's own, before any load bias.

use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;

use ipcsnap_sys::{MappedFile, map_file};
use object::elf::{PF_X, PT_GNU_EH_FRAME, PT_LOAD};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Architecture, LittleEndian, Object, ObjectSection};

/// Part of a file, and the address at which it is loaded.
#[derive(Clone)]
pub struct Span {
    pub address: u64,
    file: Arc<MappedFile>,
    offsets: Range<usize>,
}

impl Span {
    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address + self.offsets.len() as u64
    }

    pub fn file_offsets(&self) -> Range<u64> {
        self.offsets.start as u64..self.offsets.end as u64
    }

    /// The bytes at these addresses, if all lie in the span.
    pub fn at(&self, addresses: Range<u64>) -> Option<&[u8]> {
        let index = |address: u64| usize::try_from(address.checked_sub(self.address)?).ok();
        self.get(index(addresses.start)?..index(addresses.end)?)
    }
}

impl Deref for Span {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.file[self.offsets.clone()]
    }
}

pub struct Elf {
    file: Arc<MappedFile>,
    pub entry: u64,
    pub build_id: Option<String>,
    /// The loaded segments that are executable, and the others.
    pub code: Vec<Span>,
    pub data: Vec<Span>,
    pub text: Option<Range<u64>>,
    pub eh_frame: Option<Span>,
    pub has_symtab: bool,
    pub has_dwarf: bool,
}

impl Elf {
    /// `None` for anything but a readable x86-64 ELF file: processes map code from other files too.
    pub fn open(path: &Path) -> Option<Self> {
        let file = Arc::new(map_file(path).ok()?);
        let object = parse(&file)?;
        let span = |address: u64, (offset, size): (u64, u64)| {
            let offsets = usize::try_from(offset).ok()?..usize::try_from(offset.checked_add(size)?).ok()?;
            // With these bounds, offsets fit in 32 bits and sums of addresses do not overflow.
            let sane = offsets.end <= file.len() && u32::try_from(size).is_ok() && address < 1 << 62;
            sane.then(|| Span { address, file: file.clone(), offsets })
        };
        let section = |name| object.section_by_name(name).and_then(|it| span(it.address(), it.file_range()?));

        let (mut code, mut data, mut eh_frame_hdr) = (Vec::new(), Vec::new(), None);
        for header in object.elf_program_headers() {
            let contents = span(header.p_vaddr(LittleEndian), header.file_range(LittleEndian));
            match header.p_type(LittleEndian) {
                PT_LOAD if header.p_flags(LittleEndian).contains(PF_X) => code.extend(contents),
                PT_LOAD => data.extend(contents),
                PT_GNU_EH_FRAME => eh_frame_hdr = contents,
                _ => {}
            }
        }
        // A file with no section headers still says where the table starts, and the table ends itself.
        let eh_frame = section(".eh_frame").or_else(|| {
            let address = eh_frame_address(eh_frame_hdr.as_ref()?)?;
            let load = data.iter().chain(&code).find(|load| load.addresses().contains(&address))?;
            span(address, (load.file_offsets().start + (address - load.address), load.addresses().end - address))
        });
        Some(Self {
            entry: object.entry(),
            build_id: object.build_id().ok().flatten().map(hex::encode),
            text: section(".text").map(|text| text.addresses()),
            has_symtab: object.symbol_table().is_some(),
            has_dwarf: object.has_debug_symbols(),
            file: file.clone(),
            code,
            data,
            eh_frame,
        })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.file
    }

    pub fn object(&self) -> Option<ElfFile64<'_, LittleEndian>> {
        parse(&self.file)
    }

    pub fn code_at(&self, addresses: Range<u64>) -> Option<&[u8]> {
        self.code.iter().find_map(|code| code.at(addresses.clone()))
    }
}

fn parse(bytes: &[u8]) -> Option<ElfFile64<'_, LittleEndian>> {
    ElfFile64::parse(bytes).ok().filter(|object| object.architecture() == Architecture::X86_64)
}

fn eh_frame_address(header: &Span) -> Option<u64> {
    let bases = gimli::BaseAddresses::default().set_eh_frame_hdr(header.address);
    gimli::EhFrameHdr::new(header, gimli::LittleEndian).parse(&bases, 8).ok()?.eh_frame_ptr().direct().ok()
}
