//! What is recorded, which channel is chosen, and where a launch pauses.

use super::{Answers, CONTAINING, Desk, PAIR};
use crate::support::{Build, require};

const TRANSPORTS: [&str; 4] = ["stream", "seqpacket", "datagram", "pipe"];

#[test]
fn each_transport_is_recorded_and_replayed_on_each_machine() {
    for (machine, transport) in
        CONTAINING.into_iter().flat_map(|machine| TRANSPORTS.map(|transport| (machine, transport)))
    {
        let desk = Desk::new(machine);
        let pair = [&desk.program("faults"), "none", transport];
        let channel = desk.record().arg("--").args(pair).chosen();
        assert_eq!(channel["role"], format!("command.1 {transport} 1 to command"), "{machine:?}");
        let replay = desk.replay_recorded().arg("--").args(pair).exits(0).json();
        assert_eq!(
            super::answers(&replay),
            ["\x01\0\0\0", "\x02\0\0\0", "\x02\0\0\0", "\x03\0\0\0"],
            "{machine:?} {transport}"
        );
        assert_eq!(replay["messages_read"], 4);
    }
}

#[test]
fn the_boundary_can_follow_any_message_of_any_write_call() {
    let desk = Desk::plain();
    let program = desk.program("write_calls");
    for (transport, after) in
        ["stream", "seqpacket"].into_iter().flat_map(|transport| (0..9).map(move |after| (transport, after)))
    {
        desk.record().args(["--after", &after.to_string()]).target(&program).arg(transport).exits(0);
        let expected: Vec<_> = (after + 1..=9).map(|number| format!("type {number} is number {number}")).collect();
        assert_eq!(
            desk.replay_recorded().target(&program).arg(transport).answers(),
            expected,
            "{transport} after {after}"
        );
    }
}

#[test]
fn passed_descriptors_are_made_again_with_their_content() {
    for machine in CONTAINING {
        let desk = Desk::new(machine);
        let program = desk.program("passes_descriptors");
        assert_eq!(desk.record().target(&program).chosen()["descriptors"], 7);
        let expected = [
            "file 8192 sealed: in memory",
            "file 7: on disk",
            "pipe 0: piped",
            "pipe 0: EBADF",
            "socket 0: queued",
            "other 0: EAGAIN",
            "",
            "file 8: returned",
        ];
        assert_eq!(desk.replay_recorded().target(&program).answers(), expected, "{machine:?}");
        desk.ipcsnap(&["show", "recorded"]).exits(0).says("descriptor received 0");
    }
}

#[test]
fn a_sender_that_pauses_is_recorded_to_its_end() {
    let desk = Desk::plain();
    assert_eq!(desk.record().target(desk.program("paced")).arg("slow-sender").chosen()["writes"], 3);
}

#[test]
fn a_pair_that_talks_for_ever_is_cut_off() {
    let desk = Desk::plain();
    let writes = desk.record().target(desk.program("paced")).arg("endless").chosen()["writes"].as_u64().unwrap();
    assert!((32..10_000).contains(&writes), "{writes}");
}

#[test]
fn a_receiver_that_comes_late_or_polls_is_waited_for() {
    let desk = Desk::plain();
    for mode in ["slow-receiver", "polling"] {
        let answers = desk.play(PAIR, "say one; say two").target(desk.program("paced")).arg(mode).answers();
        assert_eq!(answers, ["message 1", "message 2"], "{mode}");
    }
}

#[test]
fn a_launchers_own_pipes_are_not_taken_for_the_channel() {
    let desk = Desk::plain();
    let script = format!(
        "how=$(echo none); for n in 1 2 3 4 5 6; do echo $n; done | wc; sleep 0.3; {} $how; true",
        desk.program("faults")
    );
    let channel = desk.record().target("sh").args(["-c", &script]).chosen();
    assert_eq!((&channel["transport"], &channel["writes"]), (&"stream".into(), &4.into()));
    assert_eq!(desk.replay_recorded().target("sh").args(["-c", &script]).answers().len(), 4);
}

#[test]
fn patterns_choose_between_pairs() {
    let desk = Desk::plain();
    let script = format!("{} none & {} stream; wait", desk.program("faults"), desk.program("write_calls"));
    let writes =
        |options: &[&str]| desk.record().args(options).target("sh").args(["-c", &script]).chosen()["writes"].clone();
    assert_eq!(writes(&[]), 8);
    assert_eq!(writes(&["--receiver", "faults none"]), 4);
    assert_eq!(writes(&["--sender", "faults none"]), 4);
}

#[test]
fn a_channel_number_can_make_the_child_the_receiver() {
    let desk = Desk::plain();
    let program = desk.program("faults");
    assert_eq!(
        desk.record().args(["--channel", "0"]).target(&program).chosen()["role"],
        "command stream 1 to command.1"
    );
    // The child answers each reply with its next request, and ends after the last.
    let answers = desk.replay_recorded().target(&program).answers();
    assert_eq!(answers[..2], ["a window", "its other name"]);
}

#[test]
fn a_static_program_is_launched_like_any_other() {
    let program = Build::program("paced").flags(&["-static", "-no-pie"]).finish();
    assert_eq!(Desk::plain().play(PAIR, "say one").target(program).arg("endless").answers(), ["message 1"]);
}

#[test]
fn stock_dbus_answers_a_replayed_client() {
    if !require("dbus-daemon") || !require("dbus-send") {
        return;
    }
    let client = "dbus-send --bus=unix:path={tmp}/bus --print-reply --dest=org.freedesktop.DBus / org.freedesktop.DBus.ListNames";
    let target = ["--client", client, "--", "dbus-daemon", "--session", "--nofork", "--address=unix:path={tmp}/bus"];
    for machine in CONTAINING {
        let desk = Desk::new(machine);
        assert_eq!(desk.record().args(target).chosen()["role"], super::CLIENT);
        let replay = desk.replay_recorded().args(target).exits(0).json();
        let unique_name: String = ":1.0".bytes().map(|byte| format!("{byte:02x}")).collect();
        assert!(
            replay["replies"].as_array().unwrap().last().unwrap().as_str().unwrap().contains(&unique_name),
            "{replay}"
        );
    }
}
