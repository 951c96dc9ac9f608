//! Native replay: when a step is done, how time passes, and how a run ends.

use super::{Answers, CONTAINING, Desk, PAIR, answers};

const WAYS_TO_WAIT: [&str; 8] = ["sleep", "poll", "epoll", "select", "condition", "timerfd", "alarm", "timer"];

#[test]
fn time_passes_for_every_way_to_wait() {
    let desk = Desk::plain();
    // The step that lets too little pass shows that nothing ends early; a message would wake some waits.
    let (too_little, enough) = ("advance 9 min", "advance 4 min; advance 361 s");
    for way in WAYS_TO_WAIT {
        let play = |steps: String| desk.play(PAIR, &steps).target(desk.program("long_waits")).answers();
        assert_eq!(play(format!("advance 1 h; say {way}; {too_little}")), [""], "{way}");
        assert_eq!(
            play(format!("say {way}; {enough}; say {way}; advance 5 h")),
            ["timeout after 10 10 10"; 2],
            "{way}"
        );
    }
}

#[test]
fn a_handlers_short_sleep_passes_by_itself() {
    let desk = Desk::plain();
    assert_eq!(desk.play(PAIR, "say nap").target(desk.program("long_waits")).answers(), ["timeout after 0 0 0"]);
}

#[test]
fn a_ticking_thread_does_not_use_up_a_handlers_sleeps() {
    let desk = Desk::plain();
    let answers =
        desk.play(PAIR, "say nap; say nap; say nap").target(desk.program("long_waits")).arg("ticking").answers();
    assert_eq!(answers, ["timeout after 0 0 0"; 3]);
}

#[test]
fn messages_that_do_not_wait_arrive_in_one_read() {
    let desk = Desk::plain();
    let steps = r#"send "a."; send no-wait "b."; send no-wait "c."; send "d.""#;
    let answers = desk.play(PAIR, steps).target(desk.program("chunks")).arg("stream").answers();
    assert_eq!(answers, ["2 bytes in 1", "", "", "8 bytes in 2"]);
}

#[test]
fn a_message_larger_than_the_channel_arrives_whole() {
    let desk = Desk::plain();
    for transport in ["stream", "pipe"] {
        let replay = desk.play(&PAIR.replace("stream", transport), r#"send repeat(41, 999999) ".""#);
        let replay = replay.target(desk.program("chunks")).arg(transport).exits(0).json();
        assert!(answers(&replay)[0].starts_with("1000000 bytes") && replay["messages_read"] == 1, "{replay}");
    }
}

#[test]
fn either_side_may_close() {
    let desk = Desk::plain();
    for transport in ["stream", "pipe"] {
        let play = |steps| {
            desk.play(&PAIR.replace("stream", transport), steps)
                .target(desk.program("chunks"))
                .arg(transport)
                .exits(0)
                .json()
        };
        let half_closed = play(r#"send "a"; half-close; send "b.""#);
        assert_eq!(answers(&half_closed), ["end", ""]);
        assert_eq!(half_closed["receiver"], "exits with status 5");
        assert_eq!(play(r#"send "!"; send "b.""#)["receiver"], "hangs up");
        assert_eq!(play(r#"send "a"; hang-up"#)["receiver"], "ends by signal 13");
    }
}

#[test]
fn a_fault_that_is_recovered_from_is_not_reported() {
    let desk = Desk::plain();
    for recovery in ["mend", "jump"] {
        let steps = format!(r#"say {recovery}; send u32le(4) u32le(2) "{recovery}""#);
        let replay = desk.play(PAIR, &steps).target(desk.program("catches_faults")).exits(0).json();
        assert_eq!(answers(&replay), ["survived"; 2]);
        assert_eq!(replay["receiver"], "exits with status 7");
    }
}

#[test]
fn an_end_inside_a_fault_handler_is_reported_as_the_fault() {
    let desk = Desk::plain();
    for reaction in ["exit", "abort", "raise"] {
        let replay = desk
            .play(PAIR, &format!("say mend; say {reaction}"))
            .target(desk.program("catches_faults"))
            .exits(1)
            .json();
        assert_eq!((&replay["outcome"], &replay["function"]), (&"segv".into(), &"touch_page".into()), "{reaction}");
    }
}

#[test]
fn each_end_is_reported_with_its_place() {
    let ends = [
        ("segv", "segv", "write_null"),
        ("abort", "abort", "give_up"),
        ("spin", "hang", "spin"),
        ("hoard", "out-of-memory", "hoard"),
    ];
    for (machine, (how, outcome, function)) in CONTAINING.into_iter().flat_map(|machine| ends.map(|end| (machine, end)))
    {
        let desk = Desk::new(machine);
        let steps = "send u32le(8) u32le(1) u64le(1); send u32le(8) u32le(3) u64le(2000)";
        let replay =
            desk.play(PAIR, steps).args(["--timeout", "200"]).target(desk.program("faults")).arg(how).exits(1).json();
        assert_eq!(replay["outcome"], outcome, "{machine:?}");
        assert!(replay["stack"].as_array().unwrap().contains(&function.into()), "{machine:?}: {replay}");
    }
}

#[test]
fn no_program_starts_from_a_handler() {
    let desk = Desk::plain();
    let answers = desk.play(PAIR, "say system; say missing").target(desk.program("spawns")).answers();
    assert_eq!(answers, ["status 0", "status 2"]);
}

#[test]
fn a_crash_in_a_handlers_child_is_reported() {
    let desk = Desk::plain();
    assert_eq!(
        desk.play(PAIR, "say crash").target(desk.program("spawns")).exits(1).json()["function"],
        "crash_in_child"
    );
}

#[test]
fn a_receiver_can_end_the_sender_and_wait_for_it() {
    let desk = Desk::plain();
    assert_eq!(
        desk.play(PAIR, "say dismiss").target(desk.program("spawns")).exits(0).json()["receiver"],
        "exits with status 3"
    );
}
