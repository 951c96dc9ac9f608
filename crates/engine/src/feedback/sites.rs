//! What is known of each comparison in the target, and so which substitutions are worth a run.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use ipcsnap_message::{Dictionary, Mutator, Sequence, Spot, Wish, WordSource};
use ipcsnap_snapshot::{Compared, Operands, Site, Test};

use super::wishes::{as_it_is, detour, is_constant, is_counting, is_equal, is_ordered, outcome, wishes};

/// From this much evidence on a value is hardly in its place by chance: about three bytes of it.
const STRONG: u32 = 30;
/// Two bytes, and one.
const GOOD: u32 = 22;
const FAIR: u32 = 14;
/// Weaker guesses for one comparison: in one sequence, and in all until one of them works.
const GUESSES_PER_SEQUENCE: u32 = 12;
const GUESSES: u32 = 48;
const DETOURS_PER_SITE: usize = 4;
const SPOTS_PER_WISH: usize = 4;
const MOST_ATTEMPTS: usize = 1024;
const MOST_REMEMBERED: usize = 1 << 20;

/// A substitution, and the comparison that it is for.
#[derive(Clone, Debug)]
pub struct Attempt {
    pub site: Site,
    pub is_constant: bool,
    pub wish: Wish,
    pub spot: Spot,
}

impl Attempt {
    pub fn is_sure(&self) -> bool {
        self.spot.evidence >= FAIR && matches!(self.wish, Wish::Integer { wanted: 256.., .. } | Wish::Bytes { .. })
    }
}

#[derive(Default)]
struct Knowledge {
    /// Whether it has come out less, equal and greater.
    outcomes: [bool; 3],
    /// Which of those make a difference to the code.
    matter: [bool; 3],
    fruitless_guesses: u32,
}

#[derive(Default)]
pub struct Sites {
    knowledge: BTreeMap<Site, Knowledge>,
    tried: HashSet<u64>,
    /// The types of the messages for which each has had a detour.
    detours: HashMap<Site, Vec<u64>>,
    /// Comparisons that hold a field against something computed, such as a checksum, with where the field was.
    checks: BTreeMap<Site, Spot>,
}

fn place_of(outcome: Ordering) -> usize {
    (outcome as isize + 1) as usize
}

/// The executions of each comparison for each message, in the order of their first.
fn grouped(log: &[Compared]) -> Vec<Vec<&Compared>> {
    let (mut groups, mut places) = (Vec::<Vec<&Compared>>::new(), HashMap::new());
    for compared in log {
        let place = *places.entry((compared.site, compared.message)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(compared);
    }
    groups
}

impl Sites {
    pub fn checks(&self) -> impl Iterator<Item = Site> {
        self.checks.keys().copied()
    }

    /// The comparisons that have yet to go one of their ways.
    pub fn undecided(&self) -> Vec<Site> {
        let is_undecided = |known: &Knowledge| (0..3).any(|way| known.matter[way] && !known.outcomes[way]);
        self.knowledge.iter().filter(|(_, known)| is_undecided(known)).map(|(site, _)| *site).collect()
    }

    pub fn new_outcome<'a>(&self, log: &'a [Compared]) -> Option<&'a Compared> {
        log.iter().find(|compared| {
            let way = place_of(outcome(compared));
            self.knowledge.get(&compared.site).is_some_and(|known| known.matter[way] && !known.outcomes[way])
        })
    }

    /// Returns whether any comparison came out equal for the first time.
    pub fn note_outcomes<'a>(&mut self, log: impl IntoIterator<Item = &'a Compared>) -> bool {
        log.into_iter().fold(false, |is_first, compared| {
            let (known, is_integer) = (
                self.knowledge.entry(compared.site).or_default(),
                matches!(compared.operands, Operands::Integers { .. }),
            );
            known.matter = [is_ordered(compared), is_integer && !is_ordered(compared), is_integer];
            let seen = &mut known.outcomes[place_of(outcome(compared))];
            is_first | (!std::mem::replace(seen, true) && is_equal(compared))
        })
    }

    /// `attempt` has made its comparison come out equal.
    pub fn note_success(&mut self, attempt: &Attempt) {
        self.knowledge.entry(attempt.site).or_default().fruitless_guesses = 0;
        if !attempt.is_constant {
            self.checks.insert(attempt.site, attempt.spot.clone());
        }
    }

    /// Notes the checks that `sequence` passes and that were not known, and returns those of a wide value.
    pub fn new_checks(&mut self, mutator: &Mutator, sequence: &Sequence, log: &[Compared]) -> Vec<(Site, Spot)> {
        let mut found = Vec::new();
        for executions in grouped(log).into_iter().rev().filter(|executions| !is_counting(executions)) {
            let last = executions[executions.len() - 1];
            if !is_constant(last) && is_equal(last) && !self.checks.contains_key(&last.site) {
                let spots = as_it_is(last).map(|wish| mutator.locate(sequence, last.message as usize, &wish));
                let spot = spots.into_iter().flatten().find(Spot::is_in_place).filter(|spot| spot.evidence >= FAIR);
                self.checks.extend(spot.clone().map(|spot| (last.site, spot)));
                found.extend(spot.filter(|spot| spot.evidence >= GOOD).map(|spot| (last.site, spot)));
            }
        }
        found
    }

    /// The substitutions in `sequence` that have not been tried, the likeliest first. `patience` scales the guesses.
    pub fn attempts(
        &mut self,
        mutator: &mut Mutator,
        sequence: &Sequence,
        log: &[Compared],
        patience: u32,
    ) -> Vec<Attempt> {
        self.note_outcomes(log);
        let types = Vec::from_iter(sequence.sends().map(|send| send.message_type()));
        let (mut attempts, mut asked) = (Vec::new(), HashSet::new());
        for executions in grouped(log).into_iter().filter(|executions| !is_counting(executions)) {
            let (last, message) = (executions[executions.len() - 1], executions[0].message as usize);
            let Some(message_type) = message.checked_sub(1).and_then(|index| types.get(index)) else { continue };
            let (site, is_constant) = (last.site, is_constant(last));
            let (seen, is_switch) = (self.knowledge[&site].outcomes, matches!(last.test, Test::Switch { .. }));
            // A wide constant may mean something else in each type of message.
            let is_wide = matches!(last.operands, Operands::Integers { values, .. } if values.iter().all(|value| (1 << 16..!0 << 16).contains(value)));
            let is_open =
                |outcome: Ordering| !is_constant || is_switch || !seen[place_of(outcome)] || is_wide && outcome.is_eq();
            // A search ends with its failure.
            for (wish, _) in
                executions.iter().rev().flat_map(|one| wishes(one)).filter(|&(_, outcome)| is_open(outcome))
            {
                if asked.insert((site, message_type, wish.clone())) {
                    let spots = mutator.locate(sequence, message, &wish).into_iter();
                    let attempt =
                        |spot| (message_type, is_switch, Attempt { site, is_constant, wish: wish.clone(), spot });
                    let is_new = |(_, _, attempt): &(_, _, Attempt)| {
                        !self.tried.contains(&key(attempt, *message_type, is_switch))
                    };
                    attempts.extend(
                        spots
                            .take(if is_switch { 2 } else { usize::MAX })
                            .map(attempt)
                            .filter(is_new)
                            .take(SPOTS_PER_WISH),
                    );
                }
            }
            executions.iter().for_each(|compared| learn_words(&mut mutator.dictionary, compared));
        }
        attempts.sort_by_key(|(.., attempt)| Reverse(attempt.spot.evidence));
        if self.tried.len() > MOST_REMEMBERED {
            self.tried.clear();
        }
        let mut guesses = HashMap::<Site, u32>::new();
        let admitted = attempts.into_iter().filter(|(message_type, is_switch, attempt)| {
            let (here, known) =
                (guesses.entry(attempt.site).or_default(), self.knowledge.entry(attempt.site).or_default());
            let is_guess = attempt.spot.evidence < STRONG && !is_switch;
            let may_guess = *here < GUESSES_PER_SEQUENCE && known.fruitless_guesses < GUESSES * patience;
            let is_admitted = (!is_guess || may_guess) && self.tried.insert(key(attempt, **message_type, *is_switch));
            (*here, known.fruitless_guesses) = (
                *here + u32::from(is_admitted && is_guess),
                known.fruitless_guesses + u32::from(is_admitted && is_guess),
            );
            is_admitted
        });
        admitted.map(|(.., attempt)| attempt).take(MOST_ATTEMPTS).collect()
    }

    /// A match hides the comparisons that would have followed it, and the way past it is often not new. So for each
    /// comparison that matches a part of `sequence`, once, this gives a change that makes it fail.
    pub fn detours(&mut self, mutator: &Mutator, sequence: &Sequence, log: &[Compared]) -> Vec<Attempt> {
        let detours = log.iter().filter(|compared| is_equal(compared)).filter_map(|compared| {
            let wish = detour(compared)?;
            let message_type = sequence.sends().nth((compared.message as usize).checked_sub(1)?)?.message_type();
            let types = self.detours.entry(compared.site).or_default();
            (types.len() < DETOURS_PER_SITE && !types.contains(&message_type)).then(|| types.push(message_type))?;
            let spot = mutator.locate(sequence, compared.message as usize, &wish).into_iter().next()?;
            (spot.evidence >= GOOD).then_some(Attempt { site: compared.site, is_constant: true, wish, spot })
        });
        detours.collect()
    }

    /// Whether some check is of a value as wide as a checksum.
    pub fn has_strong_check(&self) -> bool {
        self.checks.values().any(|spot| spot.evidence >= GOOD)
    }

    /// For each message that fails a check, what may make it pass, the likeliest first.
    pub fn repairs(&self, mutator: &Mutator, sequence: &Sequence, log: &[Compared]) -> Vec<Vec<Attempt>> {
        let mut repairs = BTreeMap::<u32, Vec<Attempt>>::new();
        let (mut seen, checks) = (HashSet::new(), log.iter().rev().filter(|one| self.checks.contains_key(&one.site)));
        for failed in checks.filter(|last| seen.insert((last.site, last.message)) && !is_equal(last)) {
            let site = failed.site;
            for (wish, _) in wishes(failed).into_iter().filter(|(_, outcome)| outcome.is_eq()) {
                let spots = mutator.locate_like(sequence, failed.message as usize, &wish, &self.checks[&site]);
                let attempt = |spot| Attempt { site, is_constant: false, wish: wish.clone(), spot };
                spots
                    .into_iter()
                    .take(SPOTS_PER_WISH)
                    .for_each(|spot| repairs.entry(failed.message).or_default().push(attempt(spot)));
            }
        }
        repairs.values_mut().for_each(|attempts| attempts.sort_by_key(|attempt| Reverse(attempt.spot.evidence)));
        repairs.into_values().collect()
    }
}

/// A jump table mostly chooses by the message's type, so each type would try all of its cases again.
fn key(attempt: &Attempt, message_type: u64, is_switch: bool) -> u64 {
    let mut hasher = DefaultHasher::new();
    (attempt.site, (!is_switch).then_some(message_type), attempt.spot.place()).hash(&mut hasher);
    match &attempt.wish {
        Wish::Integer { wanted, .. } => wanted.hash(&mut hasher),
        Wish::Bytes { wanted, .. } => wanted.hash(&mut hasher),
    }
    hasher.finish()
}

fn learn_words(dictionary: &mut Dictionary, compared: &Compared) {
    match &compared.operands {
        &Operands::Integers { values: [_, constant], is_constant: true, .. } => dictionary.add_number(constant),
        Operands::Memory { bytes, .. } if !is_equal(compared) => {
            let strings = bytes.iter().filter_map(|bytes| bytes.split(|&byte| byte == 0).next());
            strings.for_each(|string| dictionary.add_words_in(WordSource::Comparison, string));
        }
        _ => {}
    }
}
