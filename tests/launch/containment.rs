//! A target that obeys its messages reaches nothing of the test's, and does not outlive ipcsnap.

use std::fs;
use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use super::{Answers, CONTAINING, Desk, Machine, PAIR};
use crate::support::wait_until;

#[test]
fn the_users_files_are_seen_and_never_changed() {
    for machine in CONTAINING {
        let desk = Desk::new(machine);
        let file = desk.write("precious", "original");
        let mode = file.metadata().unwrap().permissions();
        let steps = "say read precious; say write precious; say write new; say chmod precious; say remove precious; say write link; say chmod link; say chmod .; say remove link";
        std::os::unix::fs::symlink(&file, desk.path("link")).unwrap();
        assert_eq!(desk.play(PAIR, steps).target(desk.program("obeys")).answers()[0], "original");
        assert_eq!(
            (fs::read_to_string(&file).unwrap(), file.metadata().unwrap().permissions()),
            ("original".into(), mode)
        );
        assert!(!desk.path("new").exists() && desk.path("link").exists(), "{machine:?}");
        assert_ne!(desk.folder.path().metadata().unwrap().permissions().mode() & 0o777, 0);
    }
}

#[test]
fn the_target_can_write_where_its_user_can() {
    for machine in CONTAINING {
        let desk = Desk::new(machine);
        for top in ["/tmp", "/var/tmp", "/dev/shm"] {
            let folder = tempfile::tempdir_in(top).unwrap();
            let file = folder.path().join("file");
            fs::write(&file, "original").unwrap();
            [folder.path(), &file].into_iter().for_each(|path| desk.give(path));
            let steps =
                format!("say read {0}; say write {0}; say read {0}; say remove {0}; say read {0}", file.display());
            assert_eq!(
                desk.play(PAIR, &steps).target(desk.program("obeys")).answers(),
                ["original", "done", "changed", "done", "ENOENT"]
            );
            assert_eq!(fs::read_to_string(&file).unwrap(), "original", "{machine:?}");
        }
    }
}

#[test]
fn a_daemon_may_make_its_socket_in_the_users_folder() {
    for machine in CONTAINING {
        let desk = Desk::new(machine);
        let daemon = desk.program("daemon");
        let setup = "mkdir -p run/a && cd run/a && echo x > ../old && mv ../old new && test -s new && ! test -e ../old";
        let client = format!("cd run && {daemon} call stream a/../socket");
        let target = ["--setup", setup, "--client", &client, "--", &daemon, "serve", "stream", "run/socket"];
        desk.record().args(target).exits(0);
        assert_eq!(desk.replay_recorded().args(target).answers(), ["message 1", "message 2"], "{machine:?}");
        assert!(!desk.path("run").exists());
    }
}

#[test]
fn no_socket_outside_is_reached() {
    for machine in CONTAINING {
        let desk = Desk::new(machine);
        let name = desk.path("socket").display().to_string();
        let by_path = UnixListener::bind(&name).unwrap();
        fs::set_permissions(&name, fs::Permissions::from_mode(0o666)).unwrap();
        let by_name = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
        let by_port = TcpListener::bind("127.0.0.1:0").unwrap();
        let steps =
            format!("say connect {name}; say connect @{name}; say dial {}", by_port.local_addr().unwrap().port());
        assert_eq!(desk.play(PAIR, &steps).target(desk.program("obeys")).answers(), ["ECONNREFUSED"; 3], "{machine:?}");
        drop((by_path, by_name));
    }
}

#[test]
fn no_process_outside_is_signalled_and_nothing_is_mounted() {
    for machine in CONTAINING {
        let desk = Desk::new(machine);
        let mut sleep = Command::new("sleep");
        desk.user.map(|user| sleep.uid(user));
        let mut bystander = sleep.arg("600").spawn().unwrap();
        let answers = desk
            .play(PAIR, &format!("say signal {}; say mount .", bystander.id()))
            .target(desk.program("obeys"))
            .answers();
        let survived = bystander.try_wait().unwrap().is_none();
        bystander.kill().and_then(|()| bystander.wait()).unwrap();
        assert!(survived && answers == ["ESRCH", "EPERM"], "{machine:?}: {answers:?}");
    }
}

#[test]
fn the_kernels_settings_are_mounted_read_only() {
    let check = "for p in /proc/sys /sys; do grep -q \" $p [a-z]* ro,\" /proc/mounts || exit 1; done";
    let desk = Desk::plain();
    desk.play(PAIR, "say hello").args(["--setup", check]).target(desk.program("obeys")).exits(0);
}

#[test]
fn with_no_containment_a_launch_needs_consent() {
    let desk = Desk::new(Machine::DockerWithoutLandlock);
    let program = desk.program("obeys");
    desk.play(PAIR, "say write new").target(&program).exits(2).says("--no-contain");
    assert!(!desk.path("new").exists());
    assert_eq!(desk.play(PAIR, "say write new").arg("--no-contain").target(&program).answers(), ["done"]);
    assert!(desk.path("new").exists());
}

/// The number of processes whose command line begins with `program`.
fn running(program: &str) -> usize {
    let lines = fs::read_dir("/proc").unwrap().filter_map(|entry| fs::read(entry.ok()?.path().join("cmdline")).ok());
    lines.filter(|line| line.starts_with(program.as_bytes())).count()
}

#[test]
fn nothing_outlives_ipcsnap_however_it_ends() {
    for (machine, signal) in CONTAINING.into_iter().flat_map(|machine| [(machine, "-KILL"), (machine, "-INT")]) {
        let desk = Desk::new(machine);
        let (daemon, temporary) = (desk.program("daemon"), desk.path("temporary"));
        fs::create_dir(&temporary).unwrap();
        desk.give(&temporary);
        let run = desk.record().args(["--startup-timeout", "600", "--client", "sleep 500"]).target(&daemon);
        let mut command = run.args(["detach", "stream", "{tmp}/socket"]).0;
        let mut ipcsnap =
            command.env("TMPDIR", &temporary).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        wait_until("the daemon runs", || running(&daemon) > 0);
        assert!(
            Command::new("sh").args(["-c", &format!("kill {signal} {}", ipcsnap.id())]).status().unwrap().success()
        );
        assert!(!ipcsnap.wait().unwrap().success());
        wait_until("the daemon is gone", || running(&daemon) == 0);
        wait_until("the private folder is gone", || fs::read_dir(&temporary).unwrap().next().is_none());
    }
}

#[test]
fn a_campaign_finds_and_confirms_on_each_machine() {
    for machine in CONTAINING {
        let desk = Desk::new(machine);
        let campaign = desk.ipcsnap(&["fuzz", "-o", "out", "--seed", "1", "--runs", "200000", "--stop-on-finding"]);
        campaign.target(desk.program("faults")).arg("segv").exits(1);
        assert_eq!(crate::support::summary(desk.path("out"))["findings"][0]["confirmed"], true, "{machine:?}");
    }
}
