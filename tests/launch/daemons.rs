//! Targets that listen: `--client`, `--connect`, `--listen` and `--sender-uid`.

use std::net::TcpListener;

use super::{Answers, CLIENT, CONTAINING, Desk};

const SOCKET: &str = "{tmp}/socket";

/// Without a network namespace the port is the machine's own.
fn free_port() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string()
}

#[test]
fn a_client_is_recorded_and_replayed_on_each_kind_of_socket() {
    for machine in CONTAINING {
        let (desk, port) = (Desk::new(machine), free_port());
        let daemon = desk.program("daemon");
        for (kind, place) in [("stream", SOCKET), ("seqpacket", SOCKET), ("datagram", SOCKET), ("tcp", &port)] {
            let target = ["--client", &format!("{daemon} call {kind} {place}"), "--", &daemon, "serve", kind, place];
            assert_eq!(desk.record().args(target).chosen()["role"], CLIENT, "{machine:?} {kind}");
            assert_eq!(desk.replay_recorded().args(target).answers(), ["message 1", "message 2"], "{machine:?} {kind}");
        }
    }
}

#[test]
fn each_connection_of_a_client_is_a_conversation_of_one_channel() {
    let desk = Desk::plain();
    let daemon = desk.program("daemon");
    let suite = format!(
        "for n in 1 2 3 4 5 6; do {daemon} call stream {SOCKET} & done; wait; sleep 0.3; {daemon} call stream {SOCKET}"
    );
    for mode in ["serve", "fork"] {
        let channel = desk.record().args(["--client", &suite]).target(&daemon).args([mode, "stream", SOCKET]).chosen();
        assert_eq!((&channel["connections"], &channel["writes"]), (&7.into(), &14.into()), "{mode}");
    }
}

#[test]
fn the_receiver_is_the_process_that_reads_the_connection() {
    for (machine, mode) in CONTAINING.into_iter().flat_map(|machine| [(machine, "fork"), (machine, "detach")]) {
        let desk = Desk::new(machine);
        let daemon = desk.program("daemon");
        let target = ["--client", &format!("{daemon} call stream {SOCKET}"), "--", &daemon, mode, "stream", SOCKET];
        assert_eq!(desk.record().args(target).chosen()["role"], "client listener 1 to command.1");
        assert_eq!(desk.replay_recorded().args(target).answers(), ["message 1", "message 2"], "{machine:?} {mode}");
    }
}

#[test]
fn a_sequence_opens_and_closes_further_connections() {
    let steps = "say a; connect; say-on 1 b; say c; connect; hang-up on 1; say-on 1 d; say-on 2 e; say-on 3 f";
    for machine in CONTAINING {
        let (desk, port) = (Desk::new(machine), free_port());
        let (daemon, address) = (desk.program("daemon"), format!("127.0.0.1:{port}"));
        for (kind, place, socket) in
            [("stream", SOCKET, SOCKET), ("seqpacket", SOCKET, SOCKET), ("tcp", &port, &address)]
        {
            let replay =
                desk.play(CLIENT, steps).args(["--connect", socket]).target(&daemon).args(["serve", kind, place]);
            assert_eq!(
                replay.answers(),
                ["message 1", "message 1", "message 2", "", "message 1", ""],
                "{machine:?} {kind}"
            );
        }
    }
}

#[test]
fn a_datagram_daemon_answers_with_no_client() {
    let desk = Desk::plain();
    let replay = desk.play(CLIENT, "say a").args(["--connect", SOCKET]).target(desk.program("daemon"));
    assert_eq!(replay.args(["serve", "datagram", SOCKET]).answers(), ["message 1"]);
}

#[test]
fn a_daemon_inherits_its_socket_and_may_notify() {
    let socket = "{tmp}/run/socket";
    for machine in CONTAINING {
        let desk = Desk::new(machine);
        let replay = desk.play(CLIENT, "say a").args(["--listen", socket, "--connect", socket]);
        assert_eq!(replay.target(desk.program("daemon")).arg("inherit").answers(), ["message 1"], "{machine:?}");
    }
}

#[test]
fn the_daemon_sees_the_senders_uid_on_every_connection() {
    for machine in CONTAINING {
        let desk = Desk::new(machine);
        let replay =
            desk.play(CLIENT, "say who; connect; say-on 1 who").args(["--connect", SOCKET, "--sender-uid", "4242"]);
        let answers = replay.target(desk.program("daemon")).args(["serve", "stream", SOCKET]).answers();
        assert_eq!(answers, ["user 4242", "user 4242"], "{machine:?}");
    }
}

#[test]
fn a_daemon_that_cannot_be_reached_is_explained() {
    let desk = Desk::plain();
    let daemon = desk.program("daemon");
    let refused =
        |options: &[&str]| desk.record().args(options).target(&daemon).args(["serve", "stream", SOCKET]).exits(2);
    refused(&[]).says("--client");
    refused(&["--client", &format!("{daemon} call stream {{tmp}}/other")]).says("status 1").says("call: No such file");
    refused(&["--connect", "{tmp}/other"]).says("/other").says("No such file");
    refused(&["--sender-uid", "7"]).says("--client or --connect");
    desk.record().args(["--client", "true"]).target("sleep").arg("600").exits(2).says("listens on no socket");
    desk.record().args(["--client", "true"]).target("false").exits(2).says("exited with status 1");
}
