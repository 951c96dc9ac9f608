//! Boundaries that are named by what happens on the channel, for targets whose launches differ in how much they say.

use std::fmt;
use std::time::{Duration, Instant};

use crate::choose::Candidate;
use crate::launch::{Launch, on_own_thread};
use crate::role::Route;
use crate::{Channel, Recording, Result, Selection, Target};

/// Telling whether a channel has reached a landmark means reading all of it.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// After the landmark, a recording ends at a silence this long, or after so much time.
const FINAL_SILENCE: Duration = Duration::from_millis(1500);
const LONGEST_SEQUEL: Duration = Duration::from_secs(8);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Landmark {
    /// Just before the first message of this type. The name has no space in it.
    Message(String),
    /// Once the sender has written something, and then nothing for this long.
    Silence(Duration),
}

impl Landmark {
    pub(crate) fn parse(kind: &str, value: &str) -> Option<Self> {
        match kind.to_ascii_lowercase().as_str() {
            "before" => Some(Self::Message(value.into())),
            "idle" => Some(Self::Silence(Duration::from_millis(value.parse().ok()?))),
            _ => None,
        }
    }
}

impl fmt::Display for Landmark {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Message(name) => write!(f, "before {name}"),
            Self::Silence(length) => write!(f, "idle {}", length.as_millis()),
        }
    }
}

/// Records until a channel that fits `selection` has reached the landmark, and what follows there; that one is chosen.
/// `has_message` tells whether a channel has carried a message that is the landmark.
pub fn record_past(
    target: &Target,
    selection: &Selection,
    landmark: &Landmark,
    has_message: &(dyn Fn(&Channel) -> bool + Sync),
) -> Result<Recording> {
    on_own_thread(|| {
        let mut launch = Launch::start(target, None)?;
        let route = approach(&mut launch, selection, landmark, has_message)?;
        let (reached, is_chosen) = (Instant::now(), |candidate: &Candidate| candidate.role.route == route);
        let goes_on = |launch: &Launch, chosen: Candidate| {
            launch.tree.processes[chosen.sender].is_alive()
                && launch.started.elapsed() - chosen.last_write(launch) < FINAL_SILENCE
                && reached.elapsed() < LONGEST_SEQUEL
                && !launch.traffic.is_full()
        };
        while Candidate::all(&launch).into_iter().find(is_chosen).is_some_and(|chosen| goes_on(&launch, chosen)) {
            launch.run_a_little()?;
        }
        let candidates = Candidate::all(&launch);
        let chosen = candidates.iter().position(is_chosen).ok_or_else(|| launch.failure("the channel has gone"))?;
        Ok(Recording { channels: candidates.iter().map(|candidate| candidate.describe(&launch)).collect(), chosen })
    })
}

fn approach(
    launch: &mut Launch,
    selection: &Selection,
    landmark: &Landmark,
    has_message: &dyn Fn(&Channel) -> bool,
) -> Result<Route> {
    loop {
        let (began, is_running) = (Instant::now(), launch.is_running());
        let has_ended = |launch: &Launch| is_running && launch.tree.alive().next().is_none();
        while began.elapsed() < LOOK_INTERVAL && !has_ended(launch) {
            launch.run_a_little()?;
        }
        let is_last_look = has_ended(launch)
            || launch.traffic.is_full()
            || is_running && launch.stage_began.elapsed() > launch.target.startup_timeout;
        let candidates = Candidate::all(launch);
        let mut fitting = crate::choose::ranked(launch, &candidates, selection);
        fitting.retain(|&index| selection.channel.is_none_or(|number| number == index));
        let mut fitting = fitting.into_iter().map(|index| &candidates[index]);
        let found = match landmark {
            Landmark::Message(_) => fitting.find(|candidate| has_message(&candidate.describe(launch))),
            Landmark::Silence(length) => fitting.next().filter(|best| best.has_been_silent(launch, *length)),
        };
        match found {
            Some(candidate) => return Ok(candidate.role.route.clone()),
            None if is_last_look => {
                return Err(launch.failure(&format!(
                    "no channel came to `--{landmark}` ({}); see what is sent with `ipcsnap record` and no boundary, \
                     or raise --startup-timeout",
                    launch.command_ending()
                )));
            }
            None => {}
        }
    }
}
