use std::os::unix::process::ExitStatusExt;

use ipcsnap_image::Registers;

use crate::process::Process;

const SIGTRAP: i32 = 5;

#[test]
fn a_silent_panic_reaches_a_site_and_nothing_else_does() {
    let stripped = "-O -Cstrip=symbols";
    for flags in ["-O", "-O -Cpanic=abort", stripped, &format!("{stripped} -Ctarget-feature=+crt-static")] {
        let mut process = Process::start("panic.rs", flags, "");
        for site in process.modules().panic_sites() {
            process.write(site, &[0xcc]);
        }
        assert_eq!(process.ask("ok"), [3], "{flags}");
        assert_eq!(process.ask("too long"), [], "{flags}");
        assert_eq!(process.child.wait().unwrap().signal(), Some(SIGTRAP), "{flags}");
    }
}

#[test]
fn a_c_program_has_no_panic_sites() {
    assert_eq!(Process::start("blocks.c", "-O1 -static", "").modules().panic_sites(), []);
}

#[test]
fn the_first_own_frame_of_a_panic_is_the_function_that_panicked() {
    for flags in ["-O", "-O -g", "-O -Cdebuginfo=line-tables-only", "-O -Cstrip=symbols"] {
        let mut process = Process::start("panic.rs", flags, "");
        let mut modules = process.modules();
        let site = modules.panic_sites()[0];
        // Shows rbp as the first argument of `pause`: mov rdi, rbp; mov eax, 34; syscall.
        process.write(site, b"\x48\x89\xef\xb8\x22\0\0\0\x0f\x05");
        process.tell("too long");
        let call = process.wait_in_call(34);
        let stack = modules.stack(Registers { rip: site, rsp: call[6], rbp: call[0] }, &mut |at| process.word(at));
        let own = stack.iter().find(|frame| !frame.runtime).unwrap();
        assert_eq!(process.mappings()[0].start + own.function_offset, process.greeting[0], "{flags}: {stack:#?}");
        assert_eq!(own.function.as_deref(), (!flags.contains("strip")).then_some("panic::handle"));
    }
}
