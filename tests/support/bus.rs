//! Stock `dbus-daemon`, on a private socket.

use super::{repository, require};

pub const CLIENT: &str =
    "dbus-send --bus=unix:path={tmp}/bus --print-reply --dest=org.freedesktop.DBus / org.freedesktop.DBus.ListNames";

/// Its command; `None` if it is not installed.
pub fn daemon() -> Option<[String; 5]> {
    let config = format!("--config-file={}", repository("harness/programs/bus.conf").display());
    let command = ["dbus-daemon", "--nofork", "--nosyslog", "--address=unix:path={tmp}/bus", &config];
    (require("dbus-daemon") && require("dbus-send")).then(|| command.map(String::from))
}
