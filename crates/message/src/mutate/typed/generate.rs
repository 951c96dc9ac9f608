//! Putting generated messages into a sequence, each after those that make its resources.

use super::Typed;
use super::plan::LONGEST_CHAIN;
use crate::field::Role;
use crate::mutate::steps::{MOST_CONNECTS, connects};
use crate::mutate::{LONGEST_MESSAGE, MOST_STEPS, Mutator};
use crate::sequence::{Closing, Sequence, Step};

/// How many of the newest resources a further message is likely to work on.
const RECENT: usize = 4;

impl Mutator {
    /// `out` is empty.
    pub(super) fn generate_whole(&mut self, typed: &mut Typed, out: &mut Sequence) {
        // A recorded handshake holds what no description knows, such as a version or a user's id.
        if let Some(seed) = self.recorded.seeds.iter().find(|seed| typed.greeting(&seed.sequence) > 0) {
            self.rearranger.begin(out);
            self.rearranger.import(out, 0, &[&seed.sequence], 0, 0..typed.greeting(&seed.sequence));
        }
        typed.speaker.follow(&out.steps);
        let (mut at, greeted) = (out.steps.len(), typed.speaker.greeting(out.sends()).1);
        self.greet(typed, out, &mut at, greeted.max(typed.greeted));
        self.greeting = at;
        let count = self.dice.within(1..9);
        self.emit_some(typed, out, &mut at, count);
    }

    /// Gives the index of the last of the new messages.
    pub(super) fn insert_generated(
        &mut self,
        typed: &mut Typed,
        parent: &Sequence,
        out: &mut Sequence,
    ) -> Option<usize> {
        let end = out.steps.len();
        // An earlier round may have removed steps that were to be kept.
        let first = self.greeting.max(self.kept).min(end);
        let start = if self.dice.one_in(2) { end } else { self.dice.within(first..end + 1) };
        typed.speaker.follow(&out.steps[..start]);
        let (mut at, count) = (start, *self.dice.pick(&[1, 1, 1, 1, 2, 2, 3, 5]));
        self.emit_some(typed, out, &mut at, count);
        if start < end {
            out.recount(parent);
            self.renumber(typed, parent, out).then_some(())?;
        }
        (at > start).then(|| at - 1)
    }

    /// A further connection with a handshake and messages of its own, after which the first one may go on.
    pub(super) fn generate_connection(&mut self, typed: &mut Typed, out: &mut Sequence) {
        if connects(&out.steps) >= MOST_CONNECTS || out.steps.len() + 2 >= MOST_STEPS {
            return;
        }
        out.steps.push(Step::Connect);
        typed.speaker.follow(&out.steps);
        let (mut at, count) = (out.steps.len(), self.dice.below(5));
        self.greet(typed, out, &mut at, 0);
        self.emit_some(typed, out, &mut at, count);
        if self.dice.one_in(3) && at < MOST_STEPS {
            out.steps.push(Step::Shutdown { connection: typed.speaker.connections, closing: Closing::Both });
        }
        let first = out.steps.iter().rposition(|step| step.send().is_some_and(|send| send.connection == 0));
        let counter = first.and_then(|last| out.steps[last].send()?.get(Role::Counter));
        let objects = &mut typed.speaker.objects;
        (objects.connection, objects.counter) = (0, counter.or(typed.speaker.start.counter));
        let (mut at, count) = (out.steps.len(), self.dice.below(3));
        self.emit_some(typed, out, &mut at, count);
    }

    fn greet(&mut self, typed: &mut Typed, out: &mut Sequence, at: &mut usize, from: usize) {
        let was_wild = std::mem::take(&mut typed.is_wild);
        for place in from..typed.speaker.codec.handshake().len() {
            self.emit_one(typed, out, at, typed.speaker.codec.handshake()[place]);
        }
        typed.is_wild = was_wild;
    }

    fn emit_some(&mut self, typed: &mut Typed, out: &mut Sequence, at: &mut usize, count: usize) {
        for _ in 0..count {
            if let Some(form) = self.pick_form(typed) {
                self.emit(typed, out, at, form, 0);
            }
        }
    }

    /// Often one that works on a recent resource: bugs lie in what several messages do to one thing.
    fn pick_form(&mut self, typed: &Typed) -> Option<usize> {
        let recent = typed.speaker.objects.here().rev().filter(|object| object.is_live).take(RECENT);
        let users = self.dice.choose(recent).and_then(|object| typed.plan.users.get(usize::from(object.resource)));
        match users.filter(|users| !users.is_empty() && self.dice.chance(2, 5)) {
            Some(users) => Some(*self.dice.pick(users)),
            None => typed.plan.pick(&mut self.dice),
        }
    }

    fn emit(&mut self, typed: &mut Typed, out: &mut Sequence, at: &mut usize, form: usize, depth: usize) -> Option<()> {
        (depth < LONGEST_CHAIN && out.steps.len() < MOST_STEPS).then_some(())?;
        for place in 0..typed.plan.needs[form].len() {
            let needs = &typed.plan.needs[form];
            let resource = needs[place];
            let earlier = needs[..place].iter().filter(|other| **other == resource).count();
            let is_short = typed.speaker.objects.live(resource).nth(earlier).is_none();
            let makers = &typed.plan.makers[usize::from(resource)];
            let is_another = depth == 0 && self.dice.one_in(8);
            if (is_short || is_another) && !makers.is_empty() {
                let maker = *self.dice.pick(makers);
                if is_short || !typed.speaker.codec.handshake().contains(&maker) {
                    self.emit(typed, out, at, maker, depth + 1)?;
                }
            }
        }
        self.emit_one(typed, out, at, form)
    }

    /// The speaker stands at `at`, and both move on.
    fn emit_one(&mut self, typed: &mut Typed, out: &mut Sequence, at: &mut usize, form: usize) -> Option<()> {
        typed.tree.clear();
        typed.speaker.codec.generate(form, &mut self.dice, &mut typed.tree);
        self.choose_handles(typed, 0);
        let mut send = self.rearranger.spare();
        (send.connection, send.wait) = (typed.speaker.objects.connection, true);
        let is_encoded = typed.speaker.encode(form, &typed.tree, &mut send).is_ok();
        if !is_encoded || send.size() > self.room.min(LONGEST_MESSAGE) || out.steps.len() >= MOST_STEPS {
            self.rearranger.recycle(Some(Step::Send(send)));
            return None;
        }
        self.room -= send.size();
        let later = out.steps[*at..].iter_mut().filter_map(Step::send_mut).flat_map(|send| &mut send.references);
        later.filter(|reference| reference.reply > typed.speaker.passed).for_each(|reference| reference.reply += 1);
        out.steps.insert(*at, Step::Send(send));
        typed.speaker.pass(&out.steps[*at]);
        *at += 1;
        Some(())
    }
}
