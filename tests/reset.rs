//! A reset puts everything back, with each tracker that the kernel has.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use ipcsnap_agent::abi::layout::{WINDOW, WORLD};
use ipcsnap_engine::{Reset, Setup};
use ipcsnap_snapshot::Snapshot;
use ipcsnap_sys::procfs::{self, Map};
use ipcsnap_sys::{PAGE_SIZE, Pid};

use crate::support::in_process::{Subject, sized, target, usable_trackers};
use crate::support::{Campaign, compile, guest, scratch};

/// Far more of the world's heap than these runs use.
const WORLD_IN_USE: u64 = 16 << 20;

/// A process as `/proc` shows it, but for the agent's own regions.
struct Dump {
    /// Neighbours that differ only in where the kernel has split them are joined.
    maps: Vec<Map>,
    /// The pages that are not all zeros. Code is left out, since it holds the breakpoints.
    pages: BTreeMap<u64, Vec<u8>>,
    descriptors: usize,
}

impl Dump {
    fn of(pid: i32) -> Self {
        let pid = Pid::from_raw(pid);
        let mut maps = procfs::maps(pid).expect("the mappings");
        maps.retain(|map| !WINDOW.contains(&map.start) || WORLD.contains(&map.start));
        maps.dedup_by(|next, map| {
            let offset = if map.inode == 0 { 0 } else { map.offset + (map.end - map.start) };
            let continues = *next == Map { start: map.end, end: next.end, offset, ..map.clone() };
            if continues {
                map.end = next.end;
            }
            continues
        });
        let (memory, mut pages) = (File::open(procfs::path(pid, "mem")).expect("the memory"), BTreeMap::new());
        for map in maps.iter().filter(|map| !map.executable && !map.name.to_string_lossy().starts_with("[v")) {
            let end = if map.start == WORLD.start { map.start + WORLD_IN_USE } else { map.end };
            for address in (map.start..end).step_by(PAGE_SIZE as usize) {
                let mut page = vec![0; PAGE_SIZE as usize];
                if memory.read_exact_at(&mut page, address).is_ok() && page.iter().any(|&byte| byte != 0) {
                    pages.insert(address, page);
                }
            }
        }
        let is_made_by_a_run = |fd: &i32| {
            procfs::descriptor_path(pid, *fd).read_link().is_ok_and(|to| to.to_string_lossy().starts_with("/memfd:"))
        };
        Self {
            maps,
            pages,
            descriptors: procfs::descriptors(pid)
                .expect("the descriptors")
                .into_iter()
                .filter(is_made_by_a_run)
                .count(),
        }
    }

    fn pages_that_differ(&self, other: &Self) -> Vec<u64> {
        let addresses = self.pages.keys().chain(other.pages.keys().filter(|address| !self.pages.contains_key(address)));
        addresses.filter(|address| self.pages.get(address) != other.pages.get(address)).copied().collect()
    }
}

fn counters(folder: &Path, tracker: Reset) -> Subject {
    Subject::record(Setup { target: target([&compile("counters"), folder]), tracker, ..Setup::default() })
}

/// Plays one batch, and leaves the target as the agent's own loop does between two runs.
fn play_and_reset(snapshot: &mut Snapshot, programs: &[Vec<u8>]) {
    snapshot.time_runs(&Vec::from_iter(programs.iter().map(Vec::as_slice))).expect("the runs");
}

#[test]
fn memory_and_mappings_equal_a_dump_from_before_the_first_run() {
    for tracker in usable_trackers() {
        let folder = scratch();
        let subject = counters(folder.path(), tracker);
        let mut snapshot = subject.launcher.snapshot().expect("a snapshot");
        let before = Dump::of(snapshot.pid());

        // A run that has not been reset shows that the dump sees what runs do.
        snapshot.run(&subject.launcher.program_of(subject.seed())).expect("a run");
        let during = Dump::of(snapshot.pid());
        let dirty = before.pages_that_differ(&during);
        assert!(dirty.len() > 20 && dirty.iter().any(|page| WORLD.contains(page)), "{dirty:x?}");
        assert!(during.maps != before.maps && during.descriptors > before.descriptors);

        let runs = if guest::is_inside() { 100 } else { 3000 };
        play_and_reset(
            &mut snapshot,
            &Vec::from_iter(subject.mutants().take(runs).map(|mutant| subject.launcher.program_of(&mutant))),
        );
        let after = Dump::of(snapshot.pid());
        assert_eq!(after.maps, before.maps, "{tracker}");
        assert_eq!(before.pages_that_differ(&after), [0_u64; 0], "{tracker}");
        assert_eq!(after.descriptors, before.descriptors, "{tracker}");
        assert!(snapshot.counters().messages > runs as u64);
    }
}

#[test]
fn a_live_senders_memory_is_restored_too() {
    for tracker in usable_trackers() {
        let subject =
            Subject::record(Setup { target: target([compile("signs")]), tracker, live: true, ..Setup::default() });
        let mut snapshot = subject.launcher.snapshot().expect("a snapshot");
        let pids = [snapshot.pid(), snapshot.senders_pid().expect("a live sender")];
        let (before, seed) = (pids.map(Dump::of), subject.launcher.program_of(subject.seed()));

        let first = snapshot.run(&seed).expect("a run");
        assert_eq!(first.messages_read as usize, subject.seed().sends().count());
        let during = Dump::of(pids[1]);
        assert!(before[1].pages_that_differ(&during).iter().filter(|page| !WORLD.contains(page)).count() >= 3);
        assert_ne!(during.maps, before[1].maps);

        let runs = if guest::is_inside() { 100 } else { 2000 };
        let mutants = subject.mutants().take(runs).map(|mutant| subject.launcher.program_of(&mutant));
        play_and_reset(&mut snapshot, &Vec::from_iter(mutants));
        for (before, after) in before.iter().zip(pids.map(Dump::of)) {
            assert_eq!((&after.maps, before.pages_that_differ(&after)), (&before.maps, Vec::new()), "{tracker}");
        }
        // The sender puts its counts into its messages.
        assert_eq!(snapshot.run(&seed).expect("a run").sent, first.sent);
    }
}

#[test]
fn a_page_that_a_reset_leaves_out_shows_in_the_dump_and_in_the_audit() {
    let folder = scratch();
    let subject = counters(folder.path(), Reset::Auto);
    let mut snapshot = subject.launcher.snapshot().expect("a snapshot");
    let before = Dump::of(snapshot.pid());
    // The environment, at the top of the stack: no run writes there, so nothing makes a reset look at it.
    let page = before.maps.iter().find(|map| map.name.as_os_str() == "[stack]").expect("a stack").end - PAGE_SIZE;
    play_and_reset(&mut snapshot, &[Vec::new()]);
    ipcsnap_sys::memory::Memory(Pid::from_raw(snapshot.pid())).write(page, b"left out").expect("a write");

    assert_eq!(before.pages_that_differ(&Dump::of(snapshot.pid())), [page]);
    let complaint = snapshot.audit().expect_err("the audit fails").to_string();
    assert!(complaint.contains(&format!("{page:#x}")), "{complaint}");
}

#[test]
fn every_kind_of_state_counts_the_same_in_every_run() {
    for tracker in usable_trackers() {
        let (campaign, folder) = (Campaign::default(), scratch());
        let runs = match (guest::is_inside(), tracker) {
            (false, _) => sized(4000, 1_000_000),
            (true, Reset::SoftDirty) => sized(500, 20_000),
            (true, _) => 50,
        };
        let options = format!("--runs {runs} --tracker {tracker} --timeout 10000 --startup-timeout 60");
        let mut fuzz = campaign.fuzz(&options).target(compile("counters")).arg(folder.path());
        assert!(fuzz.0.status().expect("the command starts").success(), "{tracker}: {:#}", campaign.summary());
        let summary = campaign.summary();
        assert_eq!((&summary["restarts"], &summary["stability"]), (&0.into(), &100.0.into()), "{summary:#}");
        assert_eq!(summary["refused"], serde_json::json!({}));
        assert!(summary["messages"].as_u64() > Some(runs as u64), "{summary:#}");
        assert_eq!(folder.path().read_dir().expect("the folder").count(), 0, "the real folder is untouched");
    }
}

#[test]
fn the_faults_of_a_runs_own_mappings_hide_no_write() {
    let campaign = Campaign::default();
    campaign.fuzz("--runs 20000").target(compile("scatters")).exits(0);
    let summary = campaign.summary();
    // A crash that does not repeat from a fresh snapshot costs a restart.
    assert_eq!((&summary["restarts"], &summary["stability"]), (&0.into(), &100.0.into()), "{summary:#}");
}

/// The program aborts if it finds what an earlier run has left.
fn survives(program: &str) {
    for tracker in usable_trackers() {
        let (campaign, runs) = (Campaign::default(), if guest::is_inside() { 60 } else { 2000 });
        let options = format!("--runs {runs} --tracker {tracker} --timeout 10000 --startup-timeout 60");
        let outcome = campaign.fuzz(&options).target(compile(program)).exits(0);
        let summary = campaign.summary();
        assert_eq!((&summary["findings"], &summary["restarts"]), (&serde_json::json!([]), &0.into()), "{outcome}");
        assert!(summary["messages"].as_u64() > Some(runs), "{summary:#}");
    }
}

#[test]
fn a_huge_sparse_mapping_is_reset_however_it_is_reached() {
    survives("sparse");
}

#[test]
fn a_mapping_may_be_made_changed_and_unmapped_in_one_run() {
    survives("passing_mappings");
}
