use std::collections::HashSet;
use std::process::Command;

use crate::process::{PROGRAM, Process};

#[test]
fn blocks_lie_on_code_and_never_on_data() {
    let no_tables = "-O1 -fno-asynchronous-unwind-tables";
    for flags in ["-O1", "-O1 -s", "-O1 -s -static", no_tables, &format!("{no_tables} -s")] {
        let process = Process::start("blocks.c", flags, "");
        let segment = process.segment(PROGRAM);
        assert!(segment.blocks.is_sorted_by(|a, b| a < b));
        let blocks: Vec<u64> = segment.blocks.iter().map(|&block| segment.start + u64::from(block)).collect();
        let (code, data) = process.greeting.split_at(process.greeting.iter().position(|&it| it == 0).unwrap());
        for (index, address) in code.iter().enumerate() {
            assert!(blocks.contains(address), "{flags}: address {index} is no block");
        }
        for (index, range) in data[1..].chunks(2).enumerate() {
            assert!(!blocks.iter().any(|block| (range[0]..range[1]).contains(block)), "{flags}: range {index}");
        }
    }
}

#[test]
fn runtime_libraries_have_no_blocks() {
    for segment in Process::start("blocks.c", "-O1 -Wl,--build-id", "").modules().plan() {
        assert_eq!(segment.runtime, segment.module != PROGRAM);
        assert_eq!(segment.runtime, segment.blocks.is_empty());
        assert!(segment.build_id.is_some());
    }
}

#[test]
fn blocks_of_a_whole_c_library_agree_with_objdump() {
    let process = Process::start("blocks.c", "-O1 -static -no-pie", "");
    let program = format!("/proc/{}/exe", process.child.id());
    let listing = Command::new("objdump").args(["-d", "--no-show-raw-insn", &program]).output().unwrap().stdout;
    let (mut instructions, mut targets) = (HashSet::new(), HashSet::new());
    for line in String::from_utf8(listing).unwrap().lines() {
        let Some((address, text)) = line.trim_start().split_once(":\t") else { continue };
        instructions.extend(u64::from_str_radix(address, 16));
        if text.starts_with('j') {
            targets.extend(text.split_whitespace().nth(1).and_then(|target| u64::from_str_radix(target, 16).ok()));
        }
    }
    let segment = process.segment(PROGRAM);
    let blocks: HashSet<u64> = segment.blocks.iter().map(|&block| segment.start + u64::from(block)).collect();
    assert_eq!(blocks.difference(&instructions).next(), None);
    let missed = targets.difference(&blocks).count();
    assert!(missed * 50 < targets.len(), "{missed} of {} branch targets are no blocks", targets.len());
}
