//! `ipcsnap doctor`.

use anyhow::Result;
use ipcsnap_engine::{Check, Reset};

use super::Status;
use crate::terminal::{Output, table};

pub fn run(output: Output) -> Result<Status> {
    let trackers = ipcsnap_engine::trackers();
    let chosen = trackers.iter().find(|(_, probe)| probe.is_ok()).map(|(tracker, _)| tracker.to_string());
    let mut checks = ipcsnap_engine::doctor();
    checks.extend(trackers.into_iter().map(|(tracker, probe)| tracker_check(tracker, probe, chosen.as_deref())));
    let ready = checks.iter().all(|check| check.available || check.instead.is_some());

    let mut rows = Vec::new();
    for Check { name, available, detail, instead, fix } in &checks {
        rows.push([name.clone(), if *available { "yes" } else { "no" }.into(), detail.clone()]);
        let advice = [("instead", instead), ("fix", fix)].into_iter().filter(|_| !available);
        let advice = advice.filter_map(|(label, text)| Some(format!("{label}: {}", text.as_ref()?)));
        rows.extend(advice.map(|text| [String::new(), String::new(), text]));
    }
    let verdict =
        if ready { "ipcsnap can fuzz on this machine" } else { "ipcsnap cannot fuzz on this machine as it is" };
    let value = serde_json::json!({ "ready": ready, "tracker": chosen, "checks": checks });
    output.result(&value, &format!("{}\n{verdict}", table(&rows)))?;
    Ok(if ready { Status::Clean } else { Status::Failed })
}

fn tracker_check(tracker: Reset, probe: Result<(), String>, chosen: Option<&str>) -> Check {
    let name = tracker.to_string();
    let is_chosen = chosen == Some(&name);
    let Err(detail) = probe else {
        let detail =
            if is_chosen { "a tracker of written pages; `auto` uses it" } else { "a tracker of written pages" };
        return Check { name, available: true, detail: detail.into(), instead: None, fix: None };
    };
    let fix = match tracker {
        Reset::Userfaultfd => Some("use Linux 6.7 or later; in a container, allow the `userfaultfd` call"),
        Reset::SoftDirty if chosen != Some("userfaultfd") => Some("use a kernel built with CONFIG_MEM_SOFT_DIRTY"),
        _ => None,
    };
    let instead = chosen.map(|chosen| format!("the {chosen} tracker"));
    Check { name, available: false, detail, instead, fix: fix.map(str::to_owned) }
}
