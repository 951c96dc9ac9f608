//! `rule`: the user's own patterns, which must never appear in a reply or in the output.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use ipcsnap_snapshot::Frame;
use ipcsnap_snapshot::watch::{Act, Automaton};
use regex_automata::dfa::regex::Regex;
use regex_automata::dfa::{Automaton as _, StartKind, dense};
use regex_automata::util::syntax;
use regex_automata::{Input, MatchKind, nfa::thompson};

use super::said::quoted;
use super::{Case, Oracle};
use crate::finding::Impact;
use crate::{Error, Fault, Result};

const LARGEST_AUTOMATON: usize = 4 << 20;

/// A regular expression over bytes.
#[derive(Clone, Debug)]
pub struct Rule {
    pattern: String,
    regex: Arc<Regex>,
}

fn dialect() -> (syntax::Config, thompson::Config, dense::Config) {
    let limit = Some(LARGEST_AUTOMATON);
    (
        syntax::Config::new().unicode(false).utf8(false).multi_line(true),
        thompson::Config::new().utf8(false).nfa_size_limit(limit),
        dense::Config::new().dfa_size_limit(limit).determinize_size_limit(limit),
    )
}

/// The innermost cause has the place of a mistake.
fn explain(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), explain)
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(pattern: &str) -> Result<Self, String> {
        let (syntax, nfa, dfa) = dialect();
        let regex = Regex::builder().syntax(syntax).thompson(nfa).dense(dfa).build(pattern);
        let regex =
            regex.map_err(|error| format!("it is no regular expression that can be used: {}", explain(&error)))?;
        if regex.is_match("") {
            return Err("it matches the empty text, and so every run; make it match at least one byte".into());
        }
        Ok(Self { pattern: pattern.into(), regex: regex.into() })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.pattern)
    }
}

impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        self.pattern == other.pattern
    }
}

impl Case<'_, '_> {
    pub(super) fn broken_rules(&self) -> Vec<Fault> {
        self.oracles.choice.rules.iter().filter_map(|rule| self.breach(rule)).collect()
    }

    fn breach(&self, rule: &Rule) -> Option<Fault> {
        let find = |text: &[u8]| -> Option<Range<usize>> { Some(rule.regex.find(text)?.range()) };
        let (replies, output) = (&self.report.replies, &self.report.output);
        let in_reply = replies.iter().enumerate().skip(1).find_map(|(number, reply)| {
            let (found, before) = (find(reply)?, replies[1..number].iter().map(Vec::len).sum::<usize>());
            let stack = self.writer(|replies, _| replies >= (before + found.end) as u64);
            Some((format!("reply {number} holds {}", quoted(&reply[found])), stack))
        });
        let (what, stack) = in_reply.or_else(|| {
            let found = find(output)?;
            let stack = self.writer(|_, output| output >= found.end as u64);
            Some((format!("the output holds {}", quoted(&output[found])), stack))
        })?;
        let detail = format!("{what}, which `{rule}` forbids");
        Some(Fault::by_oracle(Oracle::Rule, Impact::RULE, detail, &stack, self.report).known_by(rule.to_string()))
    }

    /// The stack of the first write after which the lengths of the replies and the output pass `test`.
    pub(super) fn writer(&self, test: impl Fn(u64, u64) -> bool) -> Arc<[Frame]> {
        let mut events = self.report.observed.events.iter();
        let first = events.find(|event| matches!(event.act, Act::Wrote { replies, output } if test(replies, output)));
        first.map_or_else(Arc::default, |event| event.stack.clone())
    }
}

/// A table by which the agent finds any of `patterns`; `None` if there are none.
pub fn automaton(patterns: &[String]) -> Result<Option<Automaton>> {
    if patterns.is_empty() {
        return Ok(None);
    }
    let (syntax, nfa, dfa) = dialect();
    let dfa = dfa.start_kind(StartKind::Unanchored).match_kind(MatchKind::LeftmostFirst);
    let unusable = |error: &dyn std::error::Error| Error::BadRules(explain(error));
    let dfa = dense::Builder::new().syntax(syntax).thompson(nfa).configure(dfa).build_many(patterns);
    let dfa = dfa.map_err(|error| unusable(&error))?;
    let columns = Vec::from_iter((0..=u8::MAX).map(|byte| 1 + u32::from(dfa.byte_classes().get(byte))));
    let samples = Vec::from_iter(dfa.byte_classes().representatives(0..=u8::MAX).filter_map(|unit| unit.as_u8()));

    let mut states = vec![dfa.start_state_forward(&Input::new("")).map_err(|error| unusable(&error))?];
    let (mut rows, mut next, width) = (HashMap::from([(states[0], 0)]), Vec::new(), 1 + samples.len());
    while let Some(&state) = states.get(next.len() / width) {
        next.push(if dfa.is_match_state(dfa.next_eoi_state(state)) { Automaton::FOUND } else { 0 });
        for following in samples.iter().map(|&byte| dfa.next_state(state, byte)) {
            let row = || {
                states.push(following);
                ((states.len() - 1) * width) as u32
            };
            next.push(if dfa.is_match_state(following) {
                Automaton::FOUND
            } else {
                *rows.entry(following).or_insert_with(row)
            });
        }
    }
    Ok(Some(Automaton { columns, next }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_agents_table_agrees_with_the_rule() {
        let pattern = r"(?i)^key=[0-9]+$|\xff\x00é";
        let (rule, table) = (pattern.parse::<Rule>().unwrap(), automaton(&[pattern.into()]).unwrap().unwrap());
        for (text, expected) in [
            (&b"KEY=12"[..], true),
            (b"a\nkey=1\nb", true),
            (b"a key=1", false),
            (b"key=1x", false),
            (b".\xff\0\xc3\xa9", true),
        ] {
            let mut is_found = false;
            table.search(text, |_| is_found = true);
            assert_eq!([is_found, rule.regex.is_match(text)], [expected; 2], "{}", text.escape_ascii());
        }
    }

    #[test]
    fn a_pattern_that_is_of_no_use_is_refused() {
        for (pattern, why) in [("a(", "unclosed group"), ("x*", "empty"), ("[ab]*a[ab]{40}", "limit")] {
            let refusal = pattern.parse::<Rule>().unwrap_err();
            assert!(refusal.contains(why), "{refusal}");
        }
    }
}
