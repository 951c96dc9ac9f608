use std::sync::Arc;

use ipcsnap_image::{Frame, MAX_DEPTH, Modules, Registers};

use crate::process::{PROGRAM, Process};

const AT_FAULT: usize = 0;
const IN_HANDLER: usize = 3;

fn registers(process: &Process, which: usize) -> Registers {
    let [rip, rsp, rbp] = process.greeting[which..which + 3].try_into().unwrap();
    Registers { rip, rsp, rbp }
}

fn stack(flags: &str, how: &str, which: usize) -> Arc<[Frame]> {
    let process = Process::start("crash.c", flags, how);
    process.modules().stack(registers(&process, which), &mut |address| process.word(address))
}

fn own_functions(stack: &[Frame]) -> Vec<String> {
    stack.iter().filter(|frame| !frame.runtime).map(Frame::name).collect()
}

#[test]
fn debug_information_gives_inlined_calls_and_lines() {
    let stack = stack("-O2 -g", "store", AT_FAULT);
    assert_eq!(own_functions(&stack), ["store", "handle", "dispatch", "main"]);
    let line = include_str!("programs/crash.c").lines().position(|line| line.contains("the faulting line")).unwrap();
    assert_eq!(stack[0].line, Some(line as u32 + 1));
    assert!(stack[0].file.as_ref().unwrap().ends_with("crash.c"));
}

#[test]
fn the_c_library_is_runtime_however_it_is_linked() {
    for flags in ["-O2", "-O2 -no-pie", "-O2 -static", "-O2 -static-pie", "-O2 -Wl,-z,noseparate-code"] {
        let stack = stack(flags, "assert", AT_FAULT);
        assert!(stack[0].runtime, "{flags}");
        assert_eq!(own_functions(&stack), ["handle", "dispatch", "main"], "{flags}");
    }
}

#[test]
fn frame_pointers_stand_in_for_missing_tables() {
    let stack = stack("-O0 -fno-asynchronous-unwind-tables", "store", AT_FAULT);
    assert_eq!(own_functions(&stack), ["handle", "dispatch", "main"]);
}

#[test]
fn a_handlers_stack_goes_on_into_the_interrupted_code() {
    assert_eq!(own_functions(&stack("-O2", "store", IN_HANDLER)), ["on_signal", "handle", "dispatch", "main"]);
}

#[test]
fn a_call_through_null_is_blamed_on_the_caller() {
    assert_eq!(own_functions(&stack("-O2", "call", AT_FAULT)), ["handle", "dispatch", "main"]);
}

#[test]
fn an_overflowed_stack_is_cut_short() {
    assert_eq!(own_functions(&stack("-O2", "recurse", AT_FAULT)), ["recurse"; MAX_DEPTH]);
}

#[test]
fn stripped_frames_group_by_function() {
    let [store, call] = ["store", "call"].map(|how| stack("-O2 -s", how, AT_FAULT));
    assert_eq!((store[0].module.as_str(), &store[0].function), (PROGRAM, &None));
    assert_ne!(store[0].offset, call[1].offset);
    assert_eq!(own_functions(&store), own_functions(&call));
}

#[test]
fn a_stack_seen_before_is_shared() {
    let process = Process::start("crash.c", "-O2", "store");
    let mut modules = process.modules();
    let mut unwind = || modules.stack(registers(&process, AT_FAULT), &mut |address| process.word(address));
    assert!(Arc::ptr_eq(&unwind(), &unwind()));
}

#[test]
fn a_damaged_stack_still_has_its_first_frame() {
    let process = Process::start("crash.c", "-O2", "store");
    let mut modules = process.modules();
    for junk in [0, 1, 0x4141_4141_4141_4141, u64::MAX - 7, u64::MAX] {
        let registers = Registers { rsp: junk, rbp: junk, ..registers(&process, AT_FAULT) };
        assert_eq!(own_functions(&modules.stack(registers, &mut |_| Some(junk))), ["handle"]);
        assert_eq!(modules.stack(Registers { rip: junk, ..registers }, &mut |_| None).len(), 1);
    }
}

#[test]
fn damaged_files_cost_only_their_names_and_blocks() {
    let process = Process::start("crash.c", "-O2 -g", "store");
    let mut mappings = process.mappings();
    let own = mappings.iter().position(|mapping| mapping.executable && mapping.name.ends_with(PROGRAM)).unwrap();
    let original = std::fs::read(&mappings[own].name).unwrap();
    let copy = tempfile::NamedTempFile::new().unwrap();
    mappings[own].file = Some(copy.path().to_owned());
    for at in (0..original.len()).step_by(7) {
        let mut damaged = original.clone();
        damaged[at] ^= 0xff;
        std::fs::write(&copy, damaged).unwrap();
        let mut modules = Modules::new(&mappings[own..=own]);
        assert!(modules.plan().iter().all(|segment| segment.blocks.is_sorted()), "byte {at}");
        let stack = modules.stack(registers(&process, AT_FAULT), &mut |address| process.word(address));
        assert_eq!(stack[0].module, PROGRAM, "byte {at}");
    }
}

#[test]
fn modules_move_between_threads() {
    let modules = Modules::new(&[]);
    assert!(std::thread::spawn(move || modules.plan()).join().unwrap().is_empty());
}
