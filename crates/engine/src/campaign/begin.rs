//! The start of a campaign: the snapshot, the seeds, and what an earlier campaign left in the folder.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::{Duration, Instant};

use ipcsnap_message::{Mutator, Seed, Sequence};
use ipcsnap_snapshot::Report;

use super::admit::Measured;
use super::oracles::Watching;
use super::solve::Solver;
use super::status::Status;
use super::{Campaign, Event, Settings};
use crate::dictionary::{learn_constants, read_dictionaries};
use crate::executor::Executor;
use crate::feedback::States;
use crate::finding::{Known, Ledger};
use crate::folder::{self, Folder, Shelf, Stored, plain};
use crate::inputs::{Input, NamedSeed, read_inputs};
use crate::queue::{Entry, Queue};
use crate::replay::is_rejection;
use crate::setup::Launcher;
use crate::{DEFAULT_TIMEOUT, Error, Fault, Result, Scene, Survey, read_sequence};

/// With no `--timeout`, a seed may take this long, and any run this many times as long as the slowest seed.
const SEED_PATIENCE: Duration = Duration::from_secs(5);
const TIMEOUT_FACTOR: u32 = 20;
/// Where there is a protocol and nothing else to start from.
const GENERATED_SEEDS: u64 = 8;

impl<'a> Campaign<'a> {
    /// All that can be refused is refused before the folder is touched.
    pub(super) fn open(settings: &'a Settings, observer: &'a mut dyn FnMut(Event)) -> Result<(Self, Vec<NamedSeed>)> {
        let (inputs, known) = (read_inputs(&settings.inputs)?, Known::read(&settings.known)?);
        let dictionary = read_dictionaries(&settings.dictionaries)?;
        let survey = Survey::with_samples(&settings.setup, &Vec::from_iter(inputs.iter().filter_map(Input::raw)))?;
        let receiver = survey.channel().receiver.clone();
        let watching = Watching::new(&survey);
        let Survey { scene, seeds, .. } = survey;
        let recorded = seeds.into_iter().map(|seed| NamedSeed { name: "recording".into(), seed });
        let mut seeds: Vec<_> = recorded.chain(inputs.into_iter().flat_map(|input| input.into_seeds(&scene))).collect();
        if seeds.is_empty() {
            let generated = (0..GENERATED_SEEDS).filter_map(|number| scene.protocol.opening(number));
            seeds.extend(generated.map(|seed| NamedSeed { name: "generated".into(), seed }));
        }
        if !has_queue_for(settings, &scene)? && seeds.is_empty() {
            return Err(Error::NoSeeds);
        }
        let mut mutator = Mutator::new(&scene.protocol, &[], settings.seed);
        mutator.dictionary = dictionary;
        let mut executor = Executor::new(Launcher::new(&settings.setup, &scene))?;
        executor.snapshot().warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        let folder = Folder::open(&settings.folder, &settings.name, &settings.command_line)?;
        let mut earlier = folder.earlier_summary();
        let campaign = Self {
            settings,
            observer,
            states: States::new(&scene.protocol, executor.state_table()),
            scene,
            seeds: Vec::new(),
            folder,
            executor,
            mutator,
            solver: Solver::new(settings),
            stage: "seed",
            queue: Queue::new(settings.seed),
            ledger: Ledger::new(std::mem::take(&mut earlier.findings)),
            known,
            status: Status::new(earlier, &receiver),
            chores: Default::default(),
            watching,
            slowest_seed: Duration::ZERO,
            slow_places: HashMap::new(),
            cut_offs: 0,
            prefix_time: Duration::ZERO,
            has_enough_findings: false,
        };
        Ok((campaign, seeds))
    }

    pub(super) fn begin(&mut self, mut seeds: Vec<NamedSeed>) -> Result<()> {
        let earlier_queue = self.folder.stored(Shelf::Queue)?;
        let summary = self.summary();
        (self.observer)(Event::Started { summary: &summary, scene: &self.scene, resumed: !earlier_queue.is_empty() });
        self.try_seeds(&mut seeds)?;
        self.seeds = seeds.iter().map(|named| named.seed.clone()).collect();
        let dictionary = std::mem::take(&mut self.mutator.dictionary);
        self.mutator = Mutator::new(&self.scene.protocol, &self.seeds, self.settings.seed);
        self.mutator.dictionary = dictionary;
        self.teach_oracles()?;
        for sequence in std::mem::take(&mut self.known.unplayed) {
            self.faults_of(&sequence)?.iter().for_each(|fault| self.known.add_fault(fault));
        }
        self.resume_findings()?;
        self.resume_queue(earlier_queue)?;
        self.queue_seeds(seeds)?;
        self.share()?;
        if self.queue.entries().is_empty() && !self.is_over() {
            return Err(Error::NoSeeds);
        }
        self.publish()
    }

    /// Plays each seed to line its references up with the replies, and to learn how long a run takes.
    fn try_seeds(&mut self, seeds: &mut [NamedSeed]) -> Result<()> {
        let given_timeout = self.settings.setup.timeout;
        let timeout = given_timeout.unwrap_or(SEED_PATIENCE);
        self.executor.launcher.options.limits.timeout = timeout;
        let (mut refusals, mut reached) = (Vec::new(), Vec::new());
        for NamedSeed { seed, .. } in seeds.iter_mut().take_while(|_| !self.settings.setup.is_stopped()) {
            let Some(report) = self.executor.run(&seed.sequence, timeout)? else { continue };
            seed.align(&report.replies);
            if Fault::of(&report).is_some() {
                continue;
            }
            // The first run was slowed by breakpoints, and by pages that were not yet hot.
            let Some(trace) = self.executor.trace_among(&seed.sequence, &[])? else { continue };
            self.executor.cover(&trace.blocks);
            reached.extend(trace.blocks);
            let start = Instant::now();
            self.executor.run(&seed.sequence, timeout)?;
            self.slowest_seed = self.slowest_seed.max(start.elapsed());
            refusals.extend(refusal(seed, &trace.report));
        }
        learn_constants(&mut self.mutator.dictionary, &self.executor.snapshot().constants_near(&reached));
        if let Some(how) = refusals.first().filter(|_| refusals.len() == seeds.len()) {
            tracing::warn!(
                "the receiver rejects every seed: it {how}. Little will be reached behind that. If the first messages \
                 hold something that differs between launches, snapshot after them with `--after`"
            );
        }
        let whole_seconds = (self.slowest_seed * TIMEOUT_FACTOR).as_secs_f64().ceil();
        let from_seeds = Duration::from_secs_f64(whole_seconds).max(DEFAULT_TIMEOUT);
        self.executor.launcher.options.limits.timeout = given_timeout.unwrap_or(from_seeds);
        Ok(())
    }

    fn queue_seeds(&mut self, seeds: Vec<NamedSeed>) -> Result<()> {
        let mut seen: HashSet<Sequence> = self.queue.entries().iter().map(|entry| entry.sequence.clone()).collect();
        let mut faulty = Vec::new();
        for NamedSeed { name, seed: Seed { sequence, .. } } in seeds {
            if self.is_over() || !seen.insert(sequence.clone()) {
                continue;
            }
            let label = format!("time:0,execs:0,orig:{}", plain(&name));
            match self.measure(sequence.clone(), None)? {
                Some(measured) => self.store(as_seed(measured), &label)?,
                None => faulty.push((sequence, label)),
            }
            self.tick()?;
        }
        // With nothing better to start from, mutants of these may still get past the fault.
        for (sequence, label) in if self.queue.entries().is_empty() { faulty } else { Vec::new() } {
            self.store(as_seed(unmeasured(sequence)), &label)?;
        }
        Ok(())
    }

    fn resume_queue(&mut self, files: Vec<Stored>) -> Result<()> {
        for stored in files {
            let Some(sequence) = self.read_stored(&stored).filter(|_| !self.is_over()) else { continue };
            let is_seed = stored.name.contains(",orig:");
            let measured = self.measure(sequence.clone(), None)?.or_else(|| is_seed.then(|| unmeasured(sequence)));
            if let Some(measured) = measured {
                self.enqueue(Measured { entry: Entry { id: stored.id, is_seed, ..measured.entry }, ..measured });
            }
            self.tick()?;
        }
        Ok(())
    }

    /// The program may have been mended since, and a campaign that was killed may have left a file unexamined.
    fn resume_findings(&mut self) -> Result<()> {
        let root = self.folder.root().to_owned();
        let files = Vec::from_iter(folder::instances(&root).iter().flat_map(|name| folder::faults(&root, name)));
        self.ledger.findings.retain(|finding| files.iter().any(|file| file.name == finding.file));
        self.adopt_findings();
        self.ledger.findings.iter_mut().for_each(|finding| finding.known = self.known.covers(finding));
        let own = format!("{}/", self.settings.name);
        for stored in files {
            // Another job may be at work on its file.
            if !stored.name.starts_with(&own) && !self.ledger.findings.iter().any(|it| it.file == stored.name) {
                continue;
            }
            let Some(sequence) = self.read_stored(&stored) else { continue };
            let faults = self.faults_of(&sequence)?;
            match self.ledger.findings.iter().position(|finding| finding.file == stored.name) {
                Some(index) => self.review(index, &faults),
                None => {
                    if let Some(fault) = faults.iter().find(|fault| self.ledger.position(fault).is_none()) {
                        self.investigate(fault, &sequence, stored)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn read_stored(&self, stored: &Stored) -> Option<Sequence> {
        self.read_at_scene(&self.folder.root().join(&stored.name))
    }

    pub(super) fn read_at_scene(&self, path: &Path) -> Option<Sequence> {
        self.scene.read(path).inspect_err(|error| tracing::warn!("{error}; it is passed over")).ok()
    }
}

/// Whether the folder has a queue to resume. One that was made at another scene is an error.
fn has_queue_for(settings: &Settings, scene: &Scene) -> Result<bool> {
    let names = folder::instances(&settings.folder);
    let mut files = names.iter().flat_map(|name| folder::stored(&settings.folder, name, Shelf::Queue)).flatten();
    let Some(file) = files.find_map(|file| read_sequence(&settings.folder.join(&file.name)).ok()) else {
        return Ok(false);
    };
    let theirs = Scene::of_file(&file)?;
    if theirs.is_at(scene) {
        return Ok(true);
    }
    Err(Error::OtherCampaign { folder: settings.folder.clone(), theirs: theirs.to_string(), ours: scene.to_string() })
}

/// How the receiver turned a seed down. To end a conversation after answering all of it is not that.
fn refusal(seed: &Seed, report: &Report) -> Option<String> {
    let (read, sent) = (report.messages_read, seed.sequence.sends().count());
    let is_silent = report.replies.iter().skip(1).all(Vec::is_empty);
    if is_rejection(&report.end) && ((read as usize) < sent || (sent == 1 && is_silent)) {
        return Some(format!("{} after reading {read} of {sent} message(s)", crate::describe_end(&report.end)));
    }
    (read == 0).then(|| "reads nothing".into())
}

fn unmeasured(sequence: Sequence) -> Measured {
    Measured { entry: Entry { sequence, ..Entry::default() }, blocks: Vec::new(), replies: Vec::new() }
}

fn as_seed(measured: Measured) -> Measured {
    Measured { entry: Entry { is_seed: true, ..measured.entry }, ..measured }
}
