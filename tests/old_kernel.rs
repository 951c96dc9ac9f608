//! Some of the other tests once more, on Linux 6.1, which has soft-dirty and no `PAGEMAP_SCAN`.

use std::time::Duration;

use crate::support::guest::Guest;
use crate::support::in_process::{FULL_SIZE, sized};
use crate::support::{Build, compile};

const TESTS: [&str; 11] = [
    "machine::doctor_names_the_tracker_that_a_campaign_uses",
    "reset::memory_and_mappings_equal_a_dump_from_before_the_first_run",
    "reset::a_live_senders_memory_is_restored_too",
    "reset::a_page_that_a_reset_leaves_out_shows_in_the_dump_and_in_the_audit",
    "reset::every_kind_of_state_counts_the_same_in_every_run",
    "reset::a_huge_sparse_mapping_is_reset_however_it_is_reached",
    "findings::a_crash_is_saved_confirmed_and_replays_as_pasted",
    "kinds::a_handler_that_forks_or_spawns",
    "kinds::a_program_whose_work_is_done_in_fault_handlers",
    "launch::containment::a_campaign_finds_and_confirms_on_each_machine",
    "sanitizers::address_sanitizer_of_gcc",
];

#[test]
fn linux_6_1_passes_with_soft_dirty() {
    let Some(guest) = Guest::find() else { return };
    // The guest would compile what is missing, but slowly.
    for name in ["counters", "delegates", "faults", "like_docker", "signs", "sparse", "works_by_signals"] {
        compile(name);
    }
    Build::sanitized("faults", "gcc", "address");

    let tests = std::env::current_exe().expect("this program's path");
    let [ipcsnap, tests] = [env!("CARGO_BIN_EXE_ipcsnap"), tests.to_str().expect("UTF-8")].map(shell_words::quote);
    let size = std::env::var_os(FULL_SIZE).map_or(String::new(), |_| format!("{FULL_SIZE}=1"));
    let script = format!("{ipcsnap} doctor; {size} {tests} --color=never --exact {}", TESTS.join(" "));
    let console = guest.run(&script, Duration::from_secs(sized(1200, 7200) as u64));
    println!("{console}");
    assert!(console.lines().any(|line| line.starts_with("soft-dirty") && line.contains("`auto` uses it")));
    assert!(console.contains(&format!("test result: ok. {} passed", TESTS.len())));
}
