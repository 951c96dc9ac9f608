//! The parts of a stack that tell one bug from another.

use ipcsnap_snapshot::Frame;

/// A function that is on the stack this often is part of a runaway recursion.
const RECURSION: usize = 4;

fn own_names(stack: &[Frame]) -> impl Iterator<Item = String> {
    stack.iter().filter(|frame| !frame.runtime).map(Frame::name)
}

/// The target's own functions, innermost first and each once, so that the depth of a recursion does not matter.
pub fn functions(stack: &[Frame]) -> Vec<String> {
    let mut distinct = Vec::new();
    for name in own_names(stack) {
        if !distinct.contains(&name) {
            distinct.push(name);
        }
    }
    distinct
}

/// The functions that recurse, sorted: the stack may run out in any of them, or in one that they call.
pub fn cycle(stack: &[Frame]) -> Vec<String> {
    let mut names: Vec<String> = own_names(stack).collect();
    names.sort_unstable();
    names.chunk_by(PartialEq::eq).filter(|same| same.len() >= RECURSION).map(|same| same[0].clone()).collect()
}

/// Whether the walk broke off after a few frames, short of the runtime that starts every thread.
pub fn is_broken(stack: &[Frame]) -> bool {
    let mut callers = stack.iter().skip_while(|frame| frame.runtime);
    callers.clone().count() < 4 && !callers.any(|frame| frame.runtime)
}

/// Whether two samples of a hang may be of one loop: one was taken in a function that the other calls.
pub fn is_same_loop(one: &[String], other: &[String]) -> bool {
    let within = |outer: &[String], inner: &[String]| outer.iter().all(|name| inner.contains(name));
    within(one, other) || within(other, one)
}
