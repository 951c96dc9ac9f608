//! Which messages can be generated, and which must come before them.

use crate::codec::{Dice, Form, Purpose, Tree, Usage};
use crate::seed::Seed;
use crate::sequence::Step;
use crate::spoken::Speaker;

/// What a form needs and makes is read off this many messages of it.
const SAMPLES: usize = 6;
/// The longest chain of messages that is made for one resource.
pub(super) const LONGEST_CHAIN: usize = 12;
/// A message of the handshake is this much rarer than its weight says.
const HANDSHAKE_RARITY: u64 = 16;

#[derive(Default)]
pub(super) struct Plan {
    /// For each form, the resources that it may use, each as often as it does.
    pub needs: Vec<Vec<u16>>,
    /// For each resource, the forms that make one with the shortest chain.
    pub makers: Vec<Vec<usize>>,
    /// For each resource, the forms that can be generated and use one.
    pub users: Vec<Vec<usize>>,
    /// The forms that can be generated, with the sum of the weights up to each.
    offered: Vec<(usize, u64)>,
    /// Whether the sender numbers any resource.
    pub has_numbered: bool,
}

#[derive(Default)]
struct Traits {
    wanted: Vec<u16>,
    /// Those of `wanted` that no message of the form goes without.
    required: Vec<u16>,
    made: Vec<u16>,
}

impl Traits {
    fn of(speaker: &Speaker, form: usize, dice: &mut Dice, tree: &mut Tree) -> Self {
        let mut traits = Self::default();
        for sample in 0..SAMPLES {
            tree.clear();
            speaker.codec.generate(form, dice, tree);
            let mut used = Vec::new();
            for node in &tree.nodes {
                match node.purpose {
                    Purpose::Handle { resource, usage: Usage::Creates } => traits.made.push(resource),
                    Purpose::Handle { resource, usage: Usage::Uses | Usage::Consumes } => used.push(resource),
                    _ => {}
                }
            }
            if sample == 0 {
                (traits.wanted, traits.required) = (used.clone(), used.clone());
            }
            traits.required.retain(|resource| used.contains(resource));
            used.retain(|resource| !traits.wanted.contains(resource));
            traits.wanted.extend(used);
        }
        traits
    }
}

impl Plan {
    pub fn new(speaker: &Speaker, tree: &mut Tree) -> Self {
        let (forms, objects, dice) = (speaker.codec.forms(), &speaker.start, &mut Dice::new(0));
        let count = speaker.codec.resources().len();
        let mut traits: Vec<_> = (0..forms.len()).map(|form| Traits::of(speaker, form, dice, tree)).collect();
        let has_numbered = traits.iter().any(|traits| !traits.made.is_empty());
        for (traits, outlets) in traits.iter_mut().zip(&speaker.outlets) {
            let made = traits.made.iter().copied().chain(outlets.iter().map(|held| held.resource));
            traits.made = made.flat_map(|resource| objects.lineage(resource)).collect();
        }
        let mut plan =
            Self { makers: vec![Vec::new(); count], users: vec![Vec::new(); count], has_numbered, ..Self::default() };
        let mut exists: Vec<_> = (0..count).map(|kind| objects.live(kind as u16).next().is_some()).collect();
        let is_offered = |form: usize| forms[form].weight > 0 && speaker.allowed.has(form);
        let mut is_possible = vec![false; forms.len()];
        for _ in 0..LONGEST_CHAIN {
            let is_ready = |form: &usize| traits[*form].required.iter().all(|resource| exists[usize::from(*resource)]);
            let ready: Vec<_> =
                (0..forms.len()).filter(|form| !is_possible[*form] && is_offered(*form)).filter(is_ready).collect();
            let had_makers: Vec<_> = plan.makers.iter().map(|makers| !makers.is_empty()).collect();
            for form in ready {
                is_possible[form] = true;
                for resource in traits[form].made.iter().map(|resource| usize::from(*resource)) {
                    exists[resource] = true;
                    if !had_makers[resource] && plan.makers[resource].last() != Some(&form) {
                        plan.makers[resource].push(form);
                    }
                }
            }
        }
        let is_any_possible = is_possible.contains(&true);
        let mut sum = 0;
        for form in (0..forms.len()).filter(|form| is_possible[*form] || (!is_any_possible && is_offered(*form))) {
            let is_greeting = speaker.codec.handshake().contains(&form);
            sum += u64::from(forms[form].weight) * if is_greeting { 1 } else { HANDSHAKE_RARITY };
            plan.offered.push((form, sum));
            if !is_greeting && forms[form].weight * 2 > Form::USUAL_WEIGHT {
                traits[form].wanted.iter().for_each(|resource| plan.users[usize::from(*resource)].push(form));
            }
        }
        plan.needs = traits.into_iter().map(|traits| traits.wanted).collect();
        plan
    }

    pub fn pick(&self, dice: &mut Dice) -> Option<usize> {
        let draw = dice.below(self.offered.last()?.1 as usize) as u64;
        Some(self.offered[self.offered.partition_point(|(_, sum)| *sum <= draw)].0)
    }
}

/// Finds the handles in the replies to the seeds, and expects them at the same places whenever such a message is sent.
pub(super) fn learn_outlets(speaker: &mut Speaker, seeds: &[Seed], tree: &mut Tree) {
    let mut is_learnt = vec![false; speaker.outlets.len()];
    if let Some(greeting) = seeds.iter().find_map(|seed| seed.replies.first()) {
        speaker.pass_reply(greeting, None, tree, |_, _, _| {});
        let known = speaker.start.list.len();
        let is_new =
            |value, resource| !speaker.start.list.iter().any(|old| (old.value, old.resource) == (value, resource));
        let new: Vec<_> =
            speaker.objects.list[known..].iter().filter(|one| is_new(one.value, one.resource)).copied().collect();
        speaker.start.list.extend(new);
    }
    for seed in seeds {
        speaker.rewind();
        for step in &seed.sequence.steps {
            let Step::Send(send) = step else {
                speaker.pass(step);
                continue;
            };
            speaker.pass_message(send);
            let (form, reply) = (speaker.form_of(send), seed.replies.get(speaker.passed as usize));
            let held = speaker.pass_reply(reply.map_or(&[], Vec::as_slice), form, tree, |_, _, _| {});
            if let Some(form) = form.filter(|form| !held.is_empty() && !is_learnt[*form]) {
                (speaker.outlets[form], is_learnt[form]) = (held, true);
            }
        }
    }
}
