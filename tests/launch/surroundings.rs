//! What the target finds around it.

use super::{Answers, CONTAINING, Desk, PAIR, WITH_NAMESPACES};

#[test]
fn a_launch_repeats_until_its_seed_changes() {
    for machine in WITH_NAMESPACES {
        let desk = Desk::new(machine);
        let program = desk.program("chance");
        let first = desk.play(PAIR, "say random; say places").target(&program).answers();
        let again = || desk.ipcsnap(&["replay", "--json", "--native", "steps"]).target(&program).answers();
        assert_eq!(first, again());
        assert!(first[1].starts_with("pid 2,") && first[1].ends_with("vdso 0"), "{first:?}");

        desk.write(
            "steps",
            &std::fs::read_to_string(desk.path("steps")).unwrap().replace("launch-seed 0", "launch-seed 1"),
        );
        let reseeded = again();
        assert!(first[0].split(' ').zip(reseeded[0].split(' ')).all(|(one, other)| one != other), "{reseeded:?}");
    }
}

#[test]
fn the_setup_prepares_the_private_folder() {
    for machine in CONTAINING {
        let desk = Desk::new(machine);
        desk.program("obeys");
        let options =
            ["--setup", "mkdir {tmp}/in && printf %s $WORD > {tmp}/in/file", "--cwd", "{tmp}/in", "--env", "WORD=a=b"];
        let replay = desk.play(PAIR, "say read file; say variable WORD; say write file; say chmod file").args(options);
        assert_eq!(replay.target("./obeys").answers(), ["a=b", "a=b", "done", "done"], "{machine:?}");
    }
}

#[test]
fn the_target_inherits_no_signal_state_terminal_or_descriptor() {
    let desk = Desk::plain();
    let report = "grep -E '^Sig(Blk|Ign)' /proc/$$/status; readlink /proc/$$/fd/0; echo fds $(ls /proc/self/fd)";
    let mut run = crate::support::Run(std::process::Command::new("sh"));
    run = run.args([
        "-c",
        "trap '' HUP USR1; exec 7< /dev/zero; exec \"$@\"",
        "sh",
        env!("CARGO_BIN_EXE_ipcsnap"),
        "record",
        "-o",
    ]);
    let outcome = run.arg(desk.path("recorded")).args(["--setup", &format!("{report}; false")]).target("true").exits(2);
    outcome.says(r"SigIgn:\t0000000000000000").says("| /dev/null").says("fds 0 1 2 3\n");
}

#[test]
fn a_target_may_lock_itself_down() {
    for machine in CONTAINING {
        let desk = Desk::new(machine);
        let answers = desk.play(PAIR, "say who").target(desk.program("hardened")).answers();
        assert_eq!(answers, ["user 4242, group 4242"], "{machine:?}");
    }
}

#[test]
fn a_launch_that_cannot_begin_says_why() {
    let desk = Desk::plain();
    let program = desk.program("obeys");
    desk.record()
        .args(["--setup", "echo no key; exit 4"])
        .target(&program)
        .exits(2)
        .says("--setup exited with status 4")
        .says("| no key");
    desk.record().args(["--cwd", "nowhere"]).target(&program).exits(2).says("nowhere").says("--cwd");
    desk.record().target("obeys").exits(2).says("./obeys");
    desk.record().target(desk.write("plain", "text")).exits(2).says("chmod +x");
    desk.record().target(desk.folder.path()).exits(2).says("is a folder");
    desk.record()
        .args(["--startup-timeout", "0.3"])
        .target("sh")
        .args(["-c", "while :; do :; done"])
        .exits(2)
        .says("--startup-timeout");
}
