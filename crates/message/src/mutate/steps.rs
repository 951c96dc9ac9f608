//! Changes to the steps of a sequence.

use std::ops::Range;

use super::odds::Table;
use super::{FINISHES, MOST_STEPS, Mutator};
use crate::sequence::{Closing, Send, Sequence, Step};

/// The indices of the sequences that steps are taken from.
const PARENT: usize = 0;
const DONOR: usize = 1;
const RECORDED: usize = 2;

pub(super) const MOST_CONNECTS: usize = 64;
const MILLISECOND: u64 = 1_000_000;
/// In milliseconds: just past the timeouts that programs like, up to a day.
const PAUSES: [u64; 12] = [1, 11, 101, 501, 1001, 5001, 10_001, 31_000, 61_000, 301_000, 3_601_000, 86_401_000];

#[derive(Clone, Copy)]
pub(super) enum Move {
    Insert,
    Duplicate,
    Repeat,
    Remove,
    Reorder,
    Splice,
}

pub(super) const MOVES: Table<Move, 6> = Table {
    first: FINISHES.end(),
    options: [
        (Move::Insert, 8),
        (Move::Duplicate, 5),
        (Move::Remove, 7),
        (Move::Reorder, 5),
        (Move::Splice, 4),
        (Move::Repeat, 2),
    ],
};

fn size(steps: &[Step]) -> usize {
    steps.iter().filter_map(Step::send).map(Send::size).sum()
}

pub(super) fn connects(steps: &[Step]) -> usize {
    steps.iter().filter(|step| matches!(step, Step::Connect)).count()
}

impl Mutator {
    /// Gives the index of a step that is new, and so worth changing.
    pub(super) fn rearrange(
        &mut self,
        parent: &Sequence,
        donor: &Sequence,
        out: &mut Sequence,
        is_bloated: bool,
    ) -> Option<usize> {
        let seeds = std::mem::take(&mut self.recorded.seeds);
        let recorded = seeds.get(self.dice.below(seeds.len())).map_or(donor, |seed| &seed.sequence);
        let sources = [parent, donor, recorded];
        let mut newest = None;
        self.rearranger.begin(out);
        for _ in 0..*self.dice.pick(&[1, 1, 1, 1, 1, 1, 1, 2, 2, 3]) {
            // The longer a sequence is for its protocol, the more it is cut.
            let usual = 2 * self.recorded.mean_steps + 6;
            let excess = out.steps.len().saturating_sub(self.kept + usual) + if is_bloated { usual } else { 0 };
            let is_cut = self.dice.chance(excess, 2 * excess + usual);
            let chosen = if is_cut { Move::Remove } else { self.odds.choose(&mut self.dice, &MOVES) };
            newest =
                self.make_move(if out.steps.len() <= self.kept { Move::Insert } else { chosen }, out, &sources, is_cut);
        }
        if out.steps.is_empty() {
            self.rearranger.insert(out, 0, Step::Send(Send::new(vec![0; 8])));
        }
        self.finish(out, &sources);
        self.recorded.seeds = seeds;
        newest.filter(|index| out.steps.get(*index).and_then(Step::send).is_some())
    }

    fn finish(&mut self, out: &mut Sequence, sources: &[&Sequence]) {
        self.rearranger.finish(out, sources);
        if self.dice.chance(15, 16) {
            out.recount(sources[PARENT]);
        }
    }

    fn make_move(&mut self, chosen: Move, out: &mut Sequence, sources: &[&Sequence], is_cut: bool) -> Option<usize> {
        let steps = self.free_steps(out);
        let anywhere = self.dice.within(steps.start..steps.end + 1);
        let at = if self.dice.one_in(3) { steps.end } else { anywhere };
        let source = *self.dice.pick(&[DONOR, DONOR, RECORDED]);
        match chosen {
            Move::Insert => {
                let offered = self.first_step(sources[source])..sources[source].steps.len();
                let run = self.pick_run(offered, 4);
                self.import(out, at, sources, source, run)
            }
            Move::Splice => {
                let offered = self.first_step(sources[source])..sources[source].steps.len();
                let tail = self.dice.within(offered.clone())..offered.end;
                let inserted = self.import(out, anywhere, sources, source, tail.clone());
                self.rearranger.remove(out, inserted? + tail.len()..out.steps.len());
                None
            }
            Move::Duplicate => {
                let run = self.pick_run(steps, 3);
                let at = if self.dice.one_in(2) { run.end } else { at };
                self.repeat(out, at, run, 1)
            }
            Move::Repeat => {
                let run = self.pick_run(steps, 3);
                let limit = *self.dice.pick(&[8, 8, 8, 8, 20, 20, 20, 40, 40, 70, 70, 300]);
                let times =
                    if self.dice.one_in(3) { limit / run.len() } else { 1 + self.dice.magnitude(limit) / run.len() };
                // All the copies of a message are of more use with a value that differs in each.
                let first = self.repeat(out, run.end, run.clone(), times)?;
                if self.dice.one_in(3) {
                    self.vary_copies(&mut out.steps[first..first + run.len() * times], run.len());
                }
                None
            }
            Move::Remove => {
                let longest = if is_cut { steps.len() } else { 3 };
                let run = self.pick_run(steps, longest);
                if run.len() < out.steps.len() {
                    self.rearranger.remove(out, run);
                }
                None
            }
            Move::Reorder => {
                let start = self.dice.within(steps.start..steps.end - 1);
                let run = start..steps.end.min(start + 1 + self.dice.magnitude(steps.end - start - 1));
                let count = if self.dice.one_in(2) { 1 } else { run.len() - 1 };
                self.rearranger.rotate(out, run, count);
                None
            }
        }
    }

    /// Mostly one of `steps`, and up to `longest` of them.
    fn pick_run(&mut self, steps: Range<usize>, longest: usize) -> Range<usize> {
        let count = if longest > 4 && self.dice.one_in(2) {
            self.dice.within(1..longest)
        } else {
            self.dice.magnitude(longest)
        };
        let count = count.min(steps.len());
        let start = self.dice.within(steps.start..steps.end - count + 1);
        start..start + count
    }

    /// Takes room for `steps`, `times` over, if the limits leave it.
    fn reserve(&mut self, out: &Sequence, steps: &[Step], times: usize) -> Option<()> {
        let new_connects = connects(steps) * times;
        let fits = (1..=MOST_STEPS.saturating_sub(out.steps.len())).contains(&(steps.len() * times))
            && (new_connects == 0 || connects(&out.steps) + new_connects <= MOST_CONNECTS);
        self.room = self.room.checked_sub(size(steps) * times).filter(|_| fits)?;
        Some(())
    }

    /// The steps join the connection of the step before them.
    fn import(
        &mut self,
        out: &mut Sequence,
        at: usize,
        sources: &[&Sequence],
        source: usize,
        run: Range<usize>,
    ) -> Option<usize> {
        self.reserve(out, &sources[source].steps[run.clone()], 1)?;
        let connection = match out.steps[..at].last() {
            Some(Step::Send(send)) => send.connection,
            _ => connects(&out.steps[..at]) as u8,
        };
        self.rearranger.import(out, at, sources, source, run.clone());
        let imported = &mut out.steps[at..at + run.len()];
        if connects(imported) == 0 {
            imported.iter_mut().filter_map(Step::connection_mut).for_each(|own| *own = connection);
        }
        Some(at)
    }

    fn repeat(&mut self, out: &mut Sequence, at: usize, run: Range<usize>, times: usize) -> Option<usize> {
        self.reserve(out, &out.steps[run.clone()], times)?;
        self.rearranger.repeat(out, at, run, times);
        Some(at)
    }

    /// Makes one byte count up through the copies of a message, as an id or the last letter of a name would.
    fn vary_copies(&mut self, copies: &mut [Step], period: usize) -> Option<()> {
        let place = self.pick_place(copies.first_mut()?.send_mut()?, 1)?;
        for (number, send) in copies.iter_mut().step_by(period).filter_map(Step::send_mut).enumerate() {
            if send.is_plain(&place) {
                send.bytes[place.start] = send.bytes[place.start].wrapping_add(number as u8).wrapping_add(1);
            }
        }
        Some(())
    }

    /// The rarer events of a channel: time, hang-ups, further connections, and writes that are split or merged.
    pub(super) fn disturb(&mut self, parent: &Sequence, donor: &Sequence, out: &mut Sequence) -> Option<()> {
        let index = self.pick_message(out).filter(|_| out.steps.len() + 2 < MOST_STEPS)?;
        let send = out.steps[index].send_mut()?;
        let (connection, transport) = (send.connection, self.protocol.transport);
        match self.dice.below(if transport.listening && self.may_copy_connection { 12 } else { 8 }) {
            0..=2 => {
                let nanoseconds = self.dice.pick(&PAUSES) * MILLISECOND;
                out.steps.insert(index + 1, Step::Advance { nanoseconds });
            }
            3..=4 => {
                // With no wait, the receiver meets the hang-up as it replies.
                send.wait &= self.dice.chance(2, 3);
                let closing = *self.dice.pick(&[Closing::Both, Closing::Both, Closing::Writes]);
                let at = if self.dice.chance(3, 4) { out.steps.len() } else { index + 1 };
                out.steps.insert(at, Step::Shutdown { connection, closing });
            }
            5..=6 => {
                let (wait, count) = (!send.wait, self.dice.magnitude(16));
                out.steps[index..].iter_mut().take(count).filter_map(Step::send_mut).for_each(|send| send.wait = wait);
            }
            7 if !transport.packets => self.split_write(out, index)?,
            7 => {}
            _ => self.add_connection(parent, donor, out, index)?,
        }
        Some(())
    }

    fn split_write(&mut self, out: &mut Sequence, index: usize) -> Option<()> {
        let number = out.steps[..=index].iter().filter_map(Step::send).count() as u32;
        let send = out.steps[index].send_mut().filter(|send| send.bytes.len() > 1)?;
        let mut rest = self.rearranger.spare();
        send.split(self.dice.magnitude(send.bytes.len() - 1), &mut rest);
        send.wait = true;
        out.steps.insert(index + 1, Step::Send(rest));
        // The reply now follows the second part.
        let references = out.sends_mut().flat_map(|send| &mut send.references);
        references.filter(|reference| reference.reply >= number).for_each(|reference| reference.reply += 1);
        Some(())
    }

    /// Opens a connection and plays the start of a sequence on it, or moves a message to another that is open.
    fn add_connection(&mut self, parent: &Sequence, donor: &Sequence, out: &mut Sequence, index: usize) -> Option<()> {
        let open = connects(&out.steps[..index]);
        if open > 0 && self.dice.one_in(2) {
            *out.steps[index].connection_mut()? = self.dice.below(open + 1) as u8;
            return Some(());
        }
        // References are labels of `out` as it is now, so the parent's own steps come in as those of another source.
        let source = if self.dice.one_in(2) { parent } else { donor };
        let sources = [parent, source];
        let single = source.steps.iter().take_while(|step| **step != Step::Connect).count();
        let count = if self.dice.one_in(2) { single } else { self.dice.below(single + 1) };
        // Connections are numbered in order, so the new one comes after all the others.
        let last = out.steps.iter().rposition(|step| *step == Step::Connect).map_or(0, |last| last + 1);
        let at = if self.dice.one_in(2) { out.steps.len() } else { last.max(index + 1) };
        self.reserve(out, &[Step::Connect], 1)?;
        self.rearranger.begin(out);
        self.rearranger.insert(out, at, Step::Connect);
        let end = at + 1 + self.import(out, at + 1, &sources, DONOR, 0..count).map_or(0, |_| count);
        if self.dice.one_in(3) && out.steps.len() < MOST_STEPS {
            let newest = connects(&out.steps);
            let connection = if self.dice.one_in(2) { newest } else { self.dice.below(newest) } as u8;
            let place = self.dice.within(at + 1..end + 1);
            let place = if self.dice.one_in(2) { end } else { place };
            self.rearranger.insert(out, place, Step::Shutdown { connection, closing: Closing::Both });
        }
        self.finish(out, &sources);
        Some(())
    }
}
