//! Runs a campaign's jobs, a thread and a snapshot to each, and speaks for all of them.
//!
//! Jobs share nothing but the campaign folder, so those of other processes and machines take part in the same way.

use std::collections::HashSet;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use crate::campaign::run_job;
use crate::folder::{DEFAULT_NAME, Folder, Overview};
use crate::{Error, Event, Finding, Result, Scene, Settings, Summary};

const STATUS_INTERVAL: Duration = Duration::from_millis(200);
const PUBLISH_INTERVAL: Duration = Duration::from_millis(900);
/// As much as a main thread has, for deeply nested messages.
const STACK_BYTES: usize = 8 << 20;
/// For its snapshot, and for the launches that check a finding.
const DESCRIPTORS_PER_JOB: u64 = 32;

/// An [`Event`] on its way from a job's thread.
enum News {
    Started { summary: Summary, scene: Box<Scene>, resumed: bool },
    Status(Summary),
    Finding { finding: Box<Finding>, summary: Summary },
    Ended(Result<Summary>),
}

/// Runs until a limit, or until the target's `stop` flag is set. Events and the result are over all jobs.
pub fn fuzz(settings: &Settings, observer: &mut dyn FnMut(Event)) -> Result<Summary> {
    let jobs = Vec::from_iter((0..settings.jobs).map(|index| settings_of_job(settings, index)));
    jobs.iter().try_for_each(|job| Folder::check(&job.folder, &job.name))?;
    // No higher than needed, as targets inherit it. If it stays too low, the call that fails says so.
    let _ = ipcsnap_sys::process::allow_descriptors(DESCRIPTORS_PER_JOB * jobs.len() as u64);
    let (sender, news) = mpsc::channel();
    std::thread::scope(|scope| {
        for (index, job) in jobs.iter().enumerate() {
            let sender = sender.clone();
            let thread = std::thread::Builder::new().name(job.name.clone()).stack_size(STACK_BYTES);
            if let Err(cause) = thread.spawn_scoped(scope, move || work(index, job, &sender)) {
                stop(settings);
                return Err(Error::NoThread { job: index + 1, cause });
            }
        }
        drop(sender);
        let overview = Overview::new(&settings.folder, jobs.iter().map(|job| job.name.clone()), settings.seed);
        relay(settings, overview, news, observer).inspect_err(|_| stop(settings))
    })
}

fn settings_of_job(all: &Settings, index: usize) -> Settings {
    let name = if index == 0 { all.name.clone() } else { format!("{}-{}", all.name, index + 1) };
    // Jobs that drew the same numbers would make the same runs.
    let offset = if name == DEFAULT_NAME { 0 } else { u64::from(crc32fast::hash(name.as_bytes())) << 32 };
    let (jobs, index) = (all.jobs as u64, index as u64);
    let runs = all.runs.map(|runs| runs / jobs + u64::from(index < runs % jobs));
    Settings { name, seed: all.seed ^ offset, runs, ..all.clone() }
}

fn work(index: usize, settings: &Settings, sender: &Sender<(usize, News)>) {
    // Nobody listens any more only if the campaign is being stopped.
    let tell = |news| drop(sender.send((index, news)));
    let _others = StopOnPanic(settings);
    let ended = run_job(settings, &mut |event| {
        tell(match event {
            Event::Started { summary, scene, resumed } => {
                News::Started { summary: summary.clone(), scene: scene.clone().into(), resumed }
            }
            Event::Status(summary) => News::Status(summary.clone()),
            Event::Finding { finding, summary } => {
                News::Finding { finding: finding.clone().into(), summary: summary.clone() }
            }
        })
    });
    tell(News::Ended(ended));
}

/// Or the other jobs would run on for ever.
struct StopOnPanic<'a>(&'a Settings);

impl Drop for StopOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            stop(self.0);
        }
    }
}

fn stop(settings: &Settings) {
    settings.setup.target.stop.store(true, Ordering::Relaxed);
}

/// Returns when every job has ended. The first to fail stops the others, and its error is the campaign's.
fn relay(
    settings: &Settings,
    mut overview: Overview,
    news: Receiver<(usize, News)>,
    observer: &mut dyn FnMut(Event),
) -> Result<Summary> {
    let (mut announced, mut failure) = (HashSet::new(), None::<Error>);
    let (mut last_status, mut last_publication) = (Instant::now(), Instant::now());
    for (job, news) in news {
        match news {
            News::Started { summary, scene, resumed } => {
                let is_first = overview.is_empty();
                overview.update(job, summary);
                if is_first {
                    observer(Event::Started { summary: &overview.publish()?, scene: &scene, resumed });
                }
            }
            News::Status(summary) => {
                overview.update(job, summary);
                if is_due(&mut last_status, STATUS_INTERVAL) {
                    let is_due = is_due(&mut last_publication, PUBLISH_INTERVAL);
                    observer(Event::Status(&if is_due { overview.publish()? } else { overview.summary() }));
                }
            }
            News::Finding { finding, summary } => {
                overview.update(job, summary);
                if settings.until.is_met_by(&finding) && settings.jobs > 1 {
                    stop(settings);
                }
                if announced.insert((finding.id.clone(), finding.confirmed)) {
                    observer(Event::Finding { finding: &finding, summary: &overview.publish()? });
                }
            }
            News::Ended(Ok(summary)) => overview.update(job, summary),
            News::Ended(Err(error)) => {
                stop(settings);
                failure = failure.filter(|first| !first.is_interruption()).or(Some(error));
            }
        }
    }
    match failure {
        Some(error) if overview.is_empty() => Err(error),
        Some(error) if !error.is_interruption() => overview.publish().and(Err(error)),
        _ => overview.publish(),
    }
}

fn is_due(last: &mut Instant, interval: Duration) -> bool {
    let is_due = last.elapsed() >= interval;
    if is_due {
        *last = Instant::now();
    }
    is_due
}
