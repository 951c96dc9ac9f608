//! Seccomp filters that judge a call by its number and the place that it is made from.

use std::io;
use std::ops::Range;

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog};

use crate::check;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Stop for the tracer. With none, the call fails with `ENOSYS`.
    Trace,
    Fail(i32),
}

const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
const X32_CALLS: u32 = 0x4000_0000;
/// The number of a call that a tracer has answered.
const SKIPPED_CALL: u32 = u32::MAX;

// Offsets in `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const INSTRUCTION_HIGH: u32 = 12;

fn load(offset: u32) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

fn skip(test: u32, value: u32, if_true: u8, if_false: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | test) as u16, jt: if_true, jf: if_false, k: value }
}

fn answer(action: Option<Action>) -> sock_filter {
    let verdict = match action {
        None => libc::SECCOMP_RET_ALLOW,
        Some(Action::Trace) => libc::SECCOMP_RET_TRACE,
        Some(Action::Fail(errno)) => libc::SECCOMP_RET_ERRNO | errno as u32,
    };
    sock_filter { code: BPF_RET as u16, jt: 0, jf: 0, k: verdict }
}

/// Applies the first matching rule to each call of this thread and its descendants, unless it is
/// made from `exempt`, whose ends are multiples of 4 GiB. Calls of the 32-bit interfaces fail.
pub fn install(rules: &[(i64, Action)], exempt: Range<u64>) -> io::Result<()> {
    let unknown = answer(Some(Action::Fail(libc::ENOSYS)));
    let mut program = vec![load(ARCH), skip(BPF_JEQ, AUDIT_ARCH_X86_64, 1, 0), unknown];
    // The number comes first, so that the kernel can cache the verdict on calls with no rule.
    program.extend([load(NUMBER), skip(BPF_JEQ, SKIPPED_CALL, 2, 0), skip(BPF_JGE, X32_CALLS, 0, 1), unknown]);
    for &(number, action) in rules {
        program.extend([
            skip(BPF_JEQ, number as u32, 0, 5),
            load(INSTRUCTION_HIGH),
            skip(BPF_JGE, (exempt.start >> 32) as u32, 0, 2),
            skip(BPF_JGE, (exempt.end >> 32) as u32, 1, 0),
            answer(None),
            answer(Some(action)),
        ]);
    }
    program.push(answer(None));
    let filter = sock_fprog { len: program.len().try_into().map_err(io::Error::other)?, filter: program.as_mut_ptr() };
    nix::sys::prctl::set_no_new_privs()?;
    // Some kernels slow a filtered process down with mitigations unless they are told not to.
    let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: `filter` describes `program`, which the kernel copies.
    check(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const filter) })
        .map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn getsid_under(exempt: Range<u64>) -> nix::Result<crate::Pid> {
        let filtered = std::thread::spawn(|| {
            install(&[(libc::SYS_getsid, Action::Fail(libc::EXDEV))], exempt).unwrap();
            nix::unistd::getsid(None)
        });
        filtered.join().unwrap()
    }

    #[test]
    fn a_rule_holds_everywhere_but_in_the_exempt_range() {
        let here = libc::getsid as *const () as u64 >> 32 << 32;
        assert_eq!(getsid_under(0..here - (1 << 32)), Err(nix::Error::EXDEV));
        assert_eq!(getsid_under(here + (2 << 32)..1 << 48), Err(nix::Error::EXDEV));
        assert!(getsid_under(here - (1 << 32)..here + (2 << 32)).is_ok());
    }
}
