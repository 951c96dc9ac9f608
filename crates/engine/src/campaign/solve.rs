//! Comparison feedback: plays sequences under probes, and gives the receiver the values that it looked for.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use ipcsnap_message::{Freedom, Sequence, Spot, WordSource};
use ipcsnap_snapshot::{Block, Compared, Site};

use super::{Campaign, Settings};
use crate::feedback::{Attempt, Sites, is_equal, outcome};
use crate::queue::{COST_OF_RESET, Turn};
use crate::{Fault, Result};

/// Probes get one part in this many of the work. That is counted, so that a campaign repeats.
const SHARE: i64 = 14;
/// One that need not repeat also goes by the clock: it begins work within the first share, and ends it at the second.
const SHARES_OF_TIME: [u32; 2] = [14, 11];
/// What the ring, each armed probe, each breakpoint, and reading and studying each pair of operands count as.
const COST_OF_ASKING: u64 = 64;
const COST_OF_ARMING: u64 = 1;
const COST_OF_BREAKPOINT: u64 = 16;
const COST_OF_SAMPLE: u64 = 1;
const COST_OF_STUDY: u64 = 6;
/// A long message is also searched for each operand.
const BYTES_PER_COST: u64 = 16;
/// A campaign may spend a part of its share in advance: up to what it earns in this time, at about this rate.
const ADVANCE: Duration = Duration::from_secs(4);
const COST_PER_SECOND: f64 = 3e6;
/// Work that has begun is given up at this much debt.
const MOST_DEBT: i64 = 2_000_000;
/// So many entries wait with their blocks; any more are traced again.
const MOST_WAITING_BLOCKS: usize = 512;
/// Checks may be nested so deep.
const REPAIR_PASSES: usize = 3;
const MUTANTS_TO_REPAIR: usize = 32;
const MUTANTS_TO_SAMPLE: usize = 16;
/// A climb takes at most so many steps, and so many in a row that need no substitution.
const LONGEST_CLIMB: usize = 100;
const MOST_IDLE_STEPS: usize = 2;
const CLIMBS_PER_SITE: u32 = 6;

/// A sequence whose comparisons have not been looked at.
struct Waiting {
    entry: usize,
    sequence: Sequence,
    blocks: Option<Vec<Block>>,
    replies: Vec<Vec<u8>>,
}

#[derive(Default)]
pub struct Solver {
    sites: Sites,
    /// The newest goes first.
    waiting: Vec<Waiting>,
    /// Where to climb from when nothing is waiting: a sequence, a check that it passes, the step, and its entry.
    feet: Vec<(Sequence, Site, usize, usize)>,
    /// For each comparison: how many climbs began there, and the most steps that one of them has taken.
    climbs: HashMap<Site, (u32, usize)>,
    credit: i64,
    advance: i64,
    /// On each use of spare credit, over its weight.
    spent: [i64; 3],
    pub time: Duration,
    /// When fuzzing began, and for how long it is taken to last at least. `None` under `--runs`.
    clock: Option<(Instant, Duration)>,
}

impl Solver {
    pub fn new(settings: &Settings) -> Self {
        let by_time = settings.time.unwrap_or(ADVANCE).min(ADVANCE).as_secs_f64() * COST_PER_SECOND;
        let advance = settings.runs.map_or(u64::MAX, |runs| runs.saturating_mul(COST_OF_RESET)).min(by_time as u64);
        Self { credit: advance as i64, advance: advance as i64, ..Self::default() }
    }

    pub fn add(&mut self, entry: usize, sequence: &Sequence, blocks: &[Block], replies: &[Vec<u8>]) {
        let blocks = (self.waiting.len() < MOST_WAITING_BLOCKS).then(|| blocks.to_vec());
        let replies = if blocks.is_some() { replies.to_vec() } else { Vec::new() };
        self.waiting.push(Waiting { entry, sequence: sequence.clone(), blocks, replies });
    }

    pub fn start_clock(&mut self, settings: &Settings) {
        self.clock = settings.runs.is_none().then(|| (Instant::now(), settings.time.unwrap_or(ADVANCE).min(ADVANCE)));
    }

    fn has_had(&self, share: u32) -> bool {
        self.clock.is_some_and(|(start, least)| self.time * share > start.elapsed().max(least))
    }

    fn can_begin(&self, reserve: i64) -> bool {
        self.credit > reserve && !self.has_had(SHARES_OF_TIME[0])
    }

    fn is_exhausted(&self) -> bool {
        self.credit < -MOST_DEBT || self.has_had(SHARES_OF_TIME[1])
    }

    fn spend(&mut self, cost: u64) {
        self.credit = self.credit.saturating_sub(SHARE.saturating_mul(cost.min(1 << 40) as i64));
    }
}

fn equal_at(site: Site, log: &[Compared]) -> usize {
    log.iter().filter(|compared| compared.site == site && is_equal(compared)).count()
}

impl Campaign<'_> {
    /// Does what the work of `turn` has paid for.
    pub(super) fn solve_after(&mut self, turn: Turn) -> Result<()> {
        self.solver.credit = self.solver.credit.saturating_add(turn.work as i64);
        self.solve_waiting()?;
        // Some credit stays for the next entry, which has far more to give than an old one.
        if self.solver.can_begin(self.solver.advance / 2)
            && self.executor.snapshot().block_count() > 0
            && !self.is_over()
        {
            self.use_spare_credit(turn)?;
        }
        Ok(())
    }

    /// There are three uses for it. The one that has had least goes next.
    fn use_spare_credit(&mut self, turn: Turn) -> Result<()> {
        let weights = [if self.solver.sites.has_strong_check() { 6 } else { 1 }, 1, 1];
        let (chosen, credit) = ((0..3).min_by_key(|&index| self.solver.spent[index]).unwrap_or(0), self.solver.credit);
        let mutants =
            Vec::from_iter((0..[MUTANTS_TO_REPAIR, MUTANTS_TO_SAMPLE, 1][chosen]).map(|_| self.mutant_in(turn)));
        match chosen {
            0 => self.repair_and_play(mutants, None, turn.parent)?,
            1 => self.sample(mutants, turn.parent)?,
            // Values that mutation has made up are easier to trace than the zeros that trimming leaves.
            _ => self.trace_and_solve(&mutants[0], turn.parent)?,
        }
        self.solver.spend(COST_OF_ASKING);
        self.solver.spent[chosen] += (credit - self.solver.credit) / weights[chosen];
        Ok(())
    }

    pub(super) fn solve_waiting(&mut self) -> Result<()> {
        while self.solver.can_begin(0)
            && self.runs_left() > 0
            && let Some(Waiting { entry, sequence, blocks, replies }) = self.solver.waiting.pop()
        {
            replies.iter().for_each(|reply| self.mutator.dictionary.add_words_in(WordSource::Reply, reply));
            match blocks {
                Some(blocks) => self.solve(&sequence, &blocks, &replies, entry)?,
                None => self.trace_and_solve(&sequence, entry)?,
            }
        }
        if self.solver.can_begin(0)
            && let Some((sequence, site, step, entry)) = self.solver.feet.pop()
        {
            self.try_climbing(&sequence, site, step, entry)?;
        }
        Ok(())
    }

    fn mutant_in(&mut self, turn: Turn) -> Sequence {
        let ((parent, donor), mut mutant) = (self.queue.parent_and_donor(turn), Sequence::default());
        self.mutator.mutate_within(Freedom::default(), parent, donor, &mut mutant);
        mutant
    }

    /// Two ways that lead to blocks which are covered already look alike to breakpoints, but not to probes.
    fn sample(&mut self, mutants: Vec<Sequence>, parent: usize) -> Result<()> {
        let armed = self.solver.sites.undecided();
        let logs = self.compare(&mutants, &armed, parent)?;
        let news =
            mutants.iter().zip(&logs).find_map(|(mutant, log)| Some((mutant, self.solver.sites.new_outcome(log)?)));
        if let Some((mutant, new)) = news {
            self.solver.sites.note_outcomes([new]);
            let entries = self.queue.entries().len();
            self.stage = "outcome";
            // It may be new to the breakpoints too, or hang.
            if self.play_all(std::slice::from_ref(mutant), parent)?.slow == 0 && self.queue.entries().len() == entries {
                let trimmed = self.trim(mutant.clone(), parent, |campaign, candidate| {
                    let logs = campaign.compare(std::slice::from_ref(candidate), &[new.site], parent)?;
                    Ok(Ok(logs.iter().flatten().any(|compared| outcome(compared) == outcome(new))))
                })?;
                self.admit_deep(trimmed, parent)?;
            }
        }
        Ok(())
    }

    fn trace_and_solve(&mut self, sequence: &Sequence, parent: usize) -> Result<()> {
        let timeout = self.short_timeout(self.queue.entries()[parent].time);
        // A trace has the whole timeout, and a mutant may hang.
        let report = self.timed(|campaign| campaign.executor.run(sequence, timeout))?;
        self.solver.spend(COST_OF_ASKING);
        let is_sound = report.is_some_and(|report| Fault::of(&report).is_none());
        let trace = if is_sound { self.timed(|campaign| campaign.executor.trace(sequence))? } else { None };
        let Some(trace) = trace else { return Ok(()) };
        self.solver.spend(
            2 * trace.cost + COST_OF_BREAKPOINT * trace.blocks.iter().filter(|block| !block.is_count()).count() as u64,
        );
        self.solve(sequence, &trace.blocks, &trace.report.replies, parent)
    }

    fn solve(&mut self, sequence: &Sequence, blocks: &[Block], replies: &[Vec<u8>], parent: usize) -> Result<()> {
        let sites = self.timed(|campaign| campaign.executor.sites_in(blocks));
        let Some(log) = self.compare(std::slice::from_ref(sequence), &sites, parent)?.pop() else { return Ok(()) };
        self.solver.spend(COST_OF_STUDY * log.len() as u64);
        let new_checks = self.timed(|campaign| campaign.solver.sites.new_checks(&campaign.mutator, sequence, &log));
        let patience = 1 + (1 + self.queue.turns() / 64).ilog2();
        let (attempts, candidates): (Vec<Attempt>, Vec<Sequence>) = self.timed(|campaign| {
            let attempts = campaign.solver.sites.attempts(&mut campaign.mutator, sequence, &log, patience);
            attempts.into_iter().filter_map(|attempt| campaign.apply(sequence, attempt, replies)).unzip()
        });
        for detour in self.timed(|campaign| campaign.solver.sites.detours(&campaign.mutator, sequence, &log)) {
            let waiting = |(_, sequence)| Waiting { entry: parent, sequence, blocks: None, replies: Vec::new() };
            let detour = self.apply(sequence, detour, &[]).map(waiting);
            self.solver.waiting.extend(detour);
        }
        self.stage = "compare";
        let kept = self.play_all(&candidates, parent)?.kept;

        let mut armed = Vec::from_iter(attempts.iter().map(|attempt| attempt.site));
        armed.extend(self.solver.sites.checks().filter(|site| sites.binary_search(site).is_ok()));
        armed.sort_unstable();
        armed.dedup();
        let logs = self.compare(&candidates, &armed, parent)?;
        let mut equal_before = HashMap::new();
        for (index, (attempt, after)) in attempts.iter().zip(&logs).enumerate() {
            let before = *equal_before.entry(attempt.site).or_insert_with(|| equal_at(attempt.site, &log));
            let is_first = self.solver.sites.note_outcomes(after.iter().filter(|one| one.site == attempt.site));
            if equal_at(attempt.site, after) > before {
                self.solver.sites.note_success(attempt);
                self.mutator.remember(&candidates[index], &attempt.spot, &attempt.wish);
                let has_climbed = !attempt.is_constant
                    && self.try_climbing(&candidates[index], attempt.site, attempt.spot.step, parent)?;
                // If no branch showed it, it may be one half of a condition.
                if is_first && attempt.is_sure() && !has_climbed && !kept.contains(&index) {
                    self.stage = "compare";
                    self.admit_deep(candidates[index].clone(), parent)?;
                }
            }
        }
        self.repair_and_play(candidates, Some(logs), parent)?;
        let foot = |(site, spot): (Site, Spot)| (sequence.clone(), site, spot.step, parent);
        self.solver.feet.extend(new_checks.into_iter().map(foot));
        Ok(())
    }

    /// The message at `step` passes the check at `site`. Returns whether that has led to an entry.
    fn try_climbing(&mut self, sequence: &Sequence, site: Site, step: usize, parent: usize) -> Result<bool> {
        let (climbs, record) = self.solver.climbs.get(&site).copied().unwrap_or((0, 1));
        if climbs >= CLIMBS_PER_SITE * (1 + (1 + self.queue.turns() / 1024).ilog2()) {
            return Ok(false);
        }
        let (top, steps) = self.climb(sequence.clone(), step, parent)?;
        self.solver.climbs.insert(site, (climbs + 1, record.max(steps)));
        if steps > record {
            self.admit_deep(top, parent)?;
        }
        Ok(steps > record)
    }

    /// Where one comparison decides again and again, as for each byte of a keyword or each message of a ritual, no
    /// new block marks progress. So this goes on for as long as substitutions make more checks pass. Returns the last
    /// sequence that did, and how many substitutions that took.
    fn climb(&mut self, mut top: Sequence, mut step: usize, parent: usize) -> Result<(Sequence, usize)> {
        let checks = Vec::from_iter(self.solver.sites.checks());
        let (mut sequence, mut steps, mut idle_steps) = (top.clone(), 0, 0);
        let mut log = self.compare(std::slice::from_ref(&sequence), &checks, parent)?.pop().unwrap_or_default();
        while steps < LONGEST_CLIMB && !self.solver.is_exhausted() && !self.is_over() {
            let sent = sequence.steps[..=step].iter().filter(|step| step.send().is_some()).count() as u32;
            let of_this = Vec::from_iter(log.iter().filter(|one| one.message == sent).cloned());
            self.solver.spend(COST_OF_STUDY * of_this.len() as u64);
            let repairs = self.timed(|campaign| campaign.solver.sites.repairs(&campaign.mutator, &sequence, &of_this));
            let here = repairs.into_iter().flatten().filter(|repair| repair.spot.step == step);
            let (attempts, candidates): (Vec<_>, Vec<_>) =
                here.filter_map(|repair| self.apply(&sequence, repair, &[])).unzip();
            let tried = self.compare(&candidates, &checks, parent)?.into_iter().zip(candidates).zip(attempts);
            // What becomes of later messages does not count: this one may now end the run.
            let passed = |log: &[Compared]| log.iter().filter(|one| one.message <= sent && is_equal(one)).count();
            let is_better = |((after, _), _): &((Vec<_>, _), Attempt)| passed(after) > passed(&log);
            if let Some(((after, better), attempt)) = tried.into_iter().find(is_better) {
                self.solver.sites.note_success(&attempt);
                (log, sequence, steps, idle_steps) = (after, better, steps + 1, 0);
                top.clone_from(&sequence);
            } else if idle_steps <= MOST_IDLE_STEPS && self.mutator.say_again(&mut sequence, step).is_some() {
                log = self.compare(std::slice::from_ref(&sequence), &checks, parent)?.pop().unwrap_or_default();
                (step, idle_steps) = (step + 1, idle_steps + 1);
            } else {
                break;
            }
            self.stage = "climb";
            self.play_all(std::slice::from_ref(&sequence), parent)?;
        }
        Ok((top, steps))
    }

    /// Plays those of `sequences` that fail a check, such as a checksum's, with the check's field put right.
    fn repair_and_play(
        &mut self,
        mut sequences: Vec<Sequence>,
        mut logs: Option<Vec<Vec<Compared>>>,
        parent: usize,
    ) -> Result<()> {
        let checks = Vec::from_iter(self.solver.sites.checks());
        for _ in 0..REPAIR_PASSES {
            let logs = logs.take().map_or_else(|| self.compare(&sequences, &checks, parent), Ok)?;
            sequences = self.timed(|campaign| {
                sequences.iter().zip(&logs).filter_map(|(one, log)| campaign.repaired(one, log)).collect()
            });
            self.stage = "repair";
            self.play_all(&sequences, parent)?;
        }
        Ok(())
    }

    fn repaired(&mut self, sequence: &Sequence, log: &[Compared]) -> Option<Sequence> {
        (!self.solver.is_exhausted()).then_some(())?;
        self.solver.spend(COST_OF_STUDY * log.len() as u64);
        let repairs = self.solver.sites.repairs(&self.mutator, sequence, log);
        let mut likeliest = Vec::from_iter(repairs.iter().map(|attempts| &attempts[0]));
        // A spot holds only until its message changes.
        likeliest.sort_by_key(|repair| repair.spot.step);
        likeliest.dedup_by_key(|repair| repair.spot.step);
        let mut repaired = (!likeliest.is_empty()).then(|| sequence.clone())?;
        for Attempt { spot, wish, .. } in likeliest {
            self.mutator.substitute(&mut repaired, spot, wish, &[]);
        }
        Some(repaired)
    }

    fn apply(&mut self, sequence: &Sequence, attempt: Attempt, replies: &[Vec<u8>]) -> Option<(Attempt, Sequence)> {
        let mut changed = sequence.clone();
        self.mutator.substitute(&mut changed, &attempt.spot, &attempt.wish, replies)?;
        Some((attempt, changed))
    }

    /// One log for each sequence, or none at all if there is nothing to learn.
    fn compare(&mut self, sequences: &[Sequence], sites: &[Site], parent: usize) -> Result<Vec<Vec<Compared>>> {
        if sequences.is_empty() || sites.is_empty() || self.solver.is_exhausted() || self.is_over() {
            return Ok(Vec::new());
        }
        self.solver.spend(sequences.iter().map(|sequence| sequence.size() as u64 / BYTES_PER_COST).sum());
        let timeout = self.short_timeout(self.queue.entries()[parent].time);
        let runs = self.timed(|campaign| campaign.executor.compare(sequences, sites, timeout))?;
        let costs =
            runs.iter().map(|run| run.cost.saturating_add(COST_OF_RESET + COST_OF_SAMPLE * run.list.len() as u64));
        self.solver.spend(costs.fold(COST_OF_ASKING + COST_OF_ARMING * sites.len() as u64, u64::saturating_add));
        Ok(runs.into_iter().map(|run| run.list).collect())
    }

    fn timed<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let start = Instant::now();
        let result = work(self);
        self.solver.time += start.elapsed();
        result
    }
}
