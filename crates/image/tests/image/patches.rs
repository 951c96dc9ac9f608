use iced_x86::{Code, Decoder, DecoderOptions};
use ipcsnap_image::{CallSite, Segment};

use crate::process::{PROGRAM, Process};

const SYSCALL: [u8; 2] = [0x0f, 0x05];
const ENTRY: u64 = 0x1234_5678_9abc;

fn patch_in_place(process: &Process, module: &str, stubs_at: u64) {
    let segment = process.segment(module);
    let mut text = process.text(&segment);
    let patched = segment.patch(&mut text, stubs_at, process.greeting[0], &[]);
    assert!(patched.stubs.len() <= segment.stubs_size());
    process.write(stubs_at, &patched.stubs);
    process.write(segment.start, &text);
}

fn libc() -> (Segment, Vec<u8>) {
    let process = Process::start("calls.c", "-O1", "");
    let segment = process.segment("libc");
    let text = process.text(&segment);
    (segment, text)
}

#[test]
fn patched_code_runs_as_before_but_through_the_entry() {
    for flags in ["-O1", "-O1 -static -s"] {
        let mut process = Process::start("calls.c", flags, "");
        // It must have left the `write` of its greeting before that is patched.
        process.wait_in_call(0);
        patch_in_place(&process, PROGRAM, process.greeting[1]);
        if !flags.contains("-static") {
            patch_in_place(&process, "libc", process.greeting[2]);
        }
        let counts = process.ask("");
        assert!(matches!(counts[..], [4, in_libc] if in_libc >= 15), "{flags}: {counts:?}");
        assert!(process.child.wait().unwrap().success());
    }
}

#[test]
fn nearly_every_call_of_libc_is_patched_and_sigreturn_is_not() {
    let (segment, original) = libc();
    let mut text = original.clone();
    let patched = segment.patch(&mut text, segment.end, ENTRY, &[]);
    let all = Decoder::new(64, &original, DecoderOptions::NONE).into_iter().filter(|it| it.code() == Code::Syscall);
    let all = all.count();
    assert!(patched.count * 100 >= all * 90, "{} of {all}", patched.count);
    let restorer = |text: &[u8]| memchr::memmem::find(text, b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05").unwrap();
    assert_eq!(restorer(&text), restorer(&original));
}

#[test]
fn a_thread_stopped_in_a_call_resumes_just_after_a_real_syscall() {
    let (segment, mut text) = libc();
    let after = |site: &CallSite| segment.start + site.syscall_offset() as u64 + 2;
    let stopped: Vec<u64> = segment.calls.iter().map(after).collect();
    let patched = segment.patch(&mut text, segment.end, ENTRY, &stopped);
    assert_eq!(patched.count, segment.calls.len());
    assert!(segment.calls.iter().any(CallSite::displaces_syscall));

    let memory = [text, patched.stubs.clone()].concat();
    for site in &segment.calls {
        let resume = patched.resume_address(after(site));
        assert!(memory[..(resume - segment.start) as usize].ends_with(&SYSCALL));
        assert_eq!(patched.original_address(resume), site.displaces_syscall().then(|| after(site)));
        assert_eq!(patched.original_address(resume - 2), site.displaces_syscall().then(|| after(site) - 2));
    }
}

#[test]
fn sites_that_cannot_be_patched_safely_keep_their_bytes() {
    let (segment, original) = libc();
    let mut text = original.clone();
    assert_eq!(segment.patch(&mut text, segment.end + (3 << 30), ENTRY, &[]).count, 0);
    assert!(text == original);

    let mut plain = segment.calls.iter().map(CallSite::jump_offset).filter(|&at| original[at] == 0xb8);
    let (changed, occupied) = (plain.next().unwrap(), plain.next().unwrap());
    text[changed] = 0xcc;
    let patched = segment.patch(&mut text, segment.end, ENTRY, &[segment.start + occupied as u64 + 1]);
    assert_eq!((patched.count, text[changed], text[occupied]), (segment.calls.len() - 2, 0xcc, 0xb8));
}
