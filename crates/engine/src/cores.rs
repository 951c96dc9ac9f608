//! Keeps a job and its target on one core. They take turns, so a second core only costs them wake-ups and caches.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::{Duration, Instant};

use ipcsnap_sys::{Pid, process};

const REVIEW_INTERVAL: Duration = Duration::from_millis(500);
/// With less of its core than this, a job is left for the kernel to place until it tries again.
const LEAST_SHARE: f64 = 0.75;
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
const THIS_THREAD: Pid = Pid::from_raw(0);

struct Seat {
    core: usize,
    agent: Pid,
    since: Instant,
    used_by_then: Duration,
    claim: UnixDatagram,
}

pub struct Placement {
    seat: Option<Seat>,
    next_review: Instant,
}

impl Default for Placement {
    fn default() -> Self {
        Self { seat: None, next_review: Instant::now() }
    }
}

impl Placement {
    pub fn core(&self) -> Option<usize> {
        self.seat.as_ref().map(|seat| seat.core)
    }

    /// Takes a free core, or gives up one that others use too. It is for the job's own thread to call.
    pub fn review(&mut self, agent: i32) {
        let (now, agent) = (Instant::now(), Pid::from_raw(agent));
        if now < self.next_review {
            return;
        }
        self.next_review = now + REVIEW_INTERVAL;
        let used = used_with(agent);
        let chosen = match self.seat.take() {
            Some(seat) if seat.agent == agent && seat.share(used) < LEAST_SHARE => None,
            Some(seat) => Some((seat.core, seat.claim)),
            None => free_core(),
        };
        let threads = [agent, THIS_THREAD];
        match chosen.filter(|&(core, _)| threads.iter().all(|&thread| process::pin(thread, core).is_ok())) {
            Some((core, claim)) => self.seat = Some(Seat { core, agent, since: now, used_by_then: used, claim }),
            None => {
                // Where this is denied, so was pinning.
                threads.into_iter().for_each(|thread| drop(process::unpin(thread)));
                self.next_review = now + RETRY_INTERVAL;
            }
        }
    }
}

impl Seat {
    fn share(&self, used: Duration) -> f64 {
        used.saturating_sub(self.used_by_then).div_duration_f64(self.since.elapsed())
    }
}

fn used_with(agent: Pid) -> Duration {
    [process::own_thread_time(), process::cpu_time_around(agent)].into_iter().flatten().sum()
}

/// The kernel has put this thread where there is most room, so that core comes first, unless its twin is taken.
fn free_core() -> Option<(usize, UnixDatagram)> {
    let (mut cores, current) = (process::allowed_cores().ok()?, process::current_core().ok());
    cores
        .sort_by_cached_key(|&core| (twins(core).into_iter().any(|twin| claim(twin).is_none()), Some(core) != current));
    cores.into_iter().find_map(|core| Some((core, claim(core)?)))
}

/// Only one process can hold the name of a socket, and it lets go however it ends.
fn claim(core: usize) -> Option<UnixDatagram> {
    UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("ipcsnap-core-{core}")).ok()?).ok()
}

/// The other hardware threads of its physical core.
fn twins(core: usize) -> Vec<usize> {
    let list = std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list"));
    let numbers = list.iter().flat_map(|list| list.trim().split([',', '-'])).filter_map(|number| number.parse().ok());
    numbers.filter(|&twin| twin != core).collect()
}
