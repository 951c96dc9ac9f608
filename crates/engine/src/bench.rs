//! Times whole cycles of run and reset, through the code that a campaign uses.

use std::time::{Duration, Instant};

use ipcsnap_message::{Send, Sequence, Step};
use ipcsnap_snapshot::{Reset, Snapshot, trackers};

use crate::setup::Launcher;

use crate::{Coverage, Error, Fault, Result, Setup, Survey};

const WARM_UP_TIME: Duration = Duration::from_millis(150);
const TIME: Duration = Duration::from_millis(600);
/// However slow a method is, it is timed this often.
const MIN_CYCLES: usize = 12;
const MAX_CYCLES: usize = 50_000;
const MAX_CYCLES_AT_ONCE: usize = 512;
/// The slowest methods copy or fork gigabytes.
const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Timing {
    pub p50: Duration,
    pub p99: Duration,
    pub cycles: usize,
    /// The median of the reset alone, where that is a part of its own.
    pub reset: Option<Duration>,
}

impl Timing {
    /// `time` times as many more cycles as it is asked for. It is asked until the time is up, after a warm-up.
    pub fn measure<E>(mut time: impl FnMut(usize) -> Result<Vec<Duration>, E>) -> Result<Self, E> {
        let mut sample = |budget: Duration, at_least: usize| {
            let (mut times, start) = (Vec::new(), Instant::now());
            while times.len() < at_least || (times.len() < MAX_CYCLES && start.elapsed() < budget) {
                times.extend(time((times.len() / 4).clamp(1, MAX_CYCLES_AT_ONCE))?);
            }
            Ok(times)
        };
        sample(WARM_UP_TIME, 2)?;
        let mut times = sample(TIME, MIN_CYCLES)?;
        times.sort_unstable();
        let percentile = |percent: usize| times[(times.len() * percent).div_ceil(100) - 1];
        Ok(Self { p50: percentile(50), p99: percentile(99), cycles: times.len(), reset: None })
    }
}

pub struct Bench {
    launcher: Launcher,
    recorded: Sequence,
}

/// A snapshot that is reset by one method.
pub struct Subject<'a> {
    snapshot: Snapshot,
    bench: &'a Bench,
}

impl Bench {
    pub fn new(setup: &Setup) -> Result<Self> {
        let survey = Survey::take(setup)?;
        let setup = Setup { coverage: Coverage::None, timeout: setup.timeout.or(Some(TIMEOUT)), ..setup.clone() };
        let recorded = survey.seeds.into_iter().next().ok_or(Error::NoSeeds)?.sequence;
        Ok(Self { launcher: Launcher::new(&setup, &survey.scene), recorded })
    }

    /// The tracker that the user chose or else each usable one, and then forking.
    pub fn methods(&self) -> Vec<Reset> {
        let usable = || trackers().into_iter().filter(|(_, probe)| probe.is_ok()).map(|(tracker, _)| tracker).collect();
        let mut methods: Vec<_> = match self.launcher.options.reset {
            Reset::Auto => usable(),
            chosen => vec![chosen],
        };
        // Two processes cannot be forked as one.
        methods.extend((!self.launcher.options.live).then_some(Reset::Fork));
        methods
    }

    pub fn subject(&self, method: Reset) -> Result<Subject<'_>> {
        let mut launcher = self.launcher.clone();
        launcher.options.reset = method;
        Ok(Subject { snapshot: launcher.snapshot()?, bench: self })
    }
}

impl Subject<'_> {
    /// Each cycle plays the recorded conversation.
    pub fn time_recording(&mut self) -> Result<Timing> {
        let program = self.bench.launcher.program_of(&self.bench.recorded);
        self.time(|_| program.clone())
    }

    /// Cycle `n` sends the one message `message(n)`.
    pub fn time_messages(&mut self, message: impl Fn(u64) -> Vec<u8>) -> Result<Timing> {
        let launcher = &self.bench.launcher;
        self.time(|cycle| launcher.program_of(&Sequence { steps: vec![Step::Send(Send::new(message(cycle)))] }))
    }

    fn time(&mut self, program: impl Fn(u64) -> Vec<u8>) -> Result<Timing> {
        // A fork takes its run's outcome with it.
        if self.snapshot.tracker() != Reset::Fork
            && let Some(fault) = Fault::of(&self.snapshot.run(&program(0))?)
        {
            return Err(Error::FaultyRecording(fault.kind.to_string()));
        }
        let (mut cycles, mut resets) = (1.., Vec::new());
        let timing = Timing::measure(|count| {
            let programs: Vec<_> = cycles.by_ref().take(count).map(&program).collect();
            let times = self.snapshot.time_runs(&Vec::from_iter(programs.iter().map(Vec::as_slice)))?;
            resets.extend(times.iter().map(|[_, reset]| *reset));
            Ok::<_, Error>(times.iter().map(|[cycle, _]| *cycle).collect())
        })?;
        resets.sort_unstable();
        let reset = resets.get(resets.len() / 2).copied().filter(|_| self.snapshot.tracker() != Reset::Fork);
        Ok(Timing { reset, ..timing })
    }

    pub fn threads(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/task", self.snapshot.pid())).map_or(0, Iterator::count)
    }

    pub fn hot_pages(&self) -> u64 {
        self.snapshot.counters().hot_pages
    }

    /// The receiver's private memory that is in use.
    pub fn size_mib(&self) -> Option<u64> {
        mebibytes(&format!("/proc/{}/status", self.snapshot.pid()), "RssAnon:")
    }
}

/// The memory that the machine has to spare.
pub fn available_mib() -> Option<u64> {
    mebibytes("/proc/meminfo", "MemAvailable:")
}

fn mebibytes(path: &str, key: &str) -> Option<u64> {
    let text = std::fs::read_to_string(path).ok()?;
    let kibibytes = text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?;
    Some(kibibytes.parse::<u64>().ok()?.div_ceil(1024))
}
