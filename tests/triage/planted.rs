//! On the bug suite, each planted bug is one finding, and its sequence has no message to spare.

use ipcsnap_message::{SequenceFile, Step};

use crate::support::{Build, Campaign, ipcsnap, repository};

/// Each broker of the suite's table, with the function and the kind of its bug.
fn planted() -> Vec<[String; 3]> {
    let readme = std::fs::read_to_string(repository("harness/suite/README.md")).unwrap();
    let rows = readme
        .lines()
        .filter(|line| line.starts_with("| `"))
        .map(|line| Vec::from_iter(line.split('|').map(|cell| cell.trim_matches([' ', '`']))));
    rows.filter(|cells| cells.len() == 7).map(|cells| [1, 3, 4].map(|column| cells[column].to_owned())).collect()
}

/// A copy from its reply, or from a later one, now names the reply before.
fn without_message(file: &SequenceFile, number: usize) -> SequenceFile {
    let mut file = file.clone();
    let steps = &mut file.sequence.steps;
    steps.remove((0..steps.len()).filter(|&index| steps[index].send().is_some()).nth(number - 1).unwrap());
    for step in steps {
        let Step::Send(send) = step else { continue };
        send.references.iter_mut().filter(|copy| copy.reply as usize >= number).for_each(|copy| copy.reply -= 1);
    }
    SequenceFile { handshake: 0, ..file }
}

#[test]
fn each_planted_bug_is_one_finding_that_needs_all_its_messages() {
    assert!(planted().len() >= 12);
    for [name, function, kind] in planted() {
        let broker = Build::source(&format!("harness/suite/{name}.c")).flags(&["-DTRIGGER"]).finish();
        let campaign = Campaign::default();
        // A recording holds neither an order of threads nor the way that two connections interleave.
        let fuzzed =
            if ["race", "connections"].contains(&&*name) { campaign.find("") } else { campaign.fuzz("--runs 2000") };
        fuzzed.target(&broker).exits(1);
        let [finding] = &campaign.findings()[..] else { panic!("{name}: {:#?}", campaign.findings()) };
        assert_eq!([&finding["function"], &finding["kind"]], [&function, &kind], "{name}");

        let file = ipcsnap_engine::read_sequence(&campaign.file_of(finding)).unwrap();
        std::fs::create_dir(campaign.beside("shorter")).unwrap();
        for number in 1..=file.sequence.sends().count() {
            std::fs::write(campaign.beside(&format!("shorter/{number}")), without_message(&file, number).to_bytes())
                .unwrap();
        }
        ipcsnap(["replay"]).arg(campaign.beside("shorter")).target(&broker).exits(0).says("0 reproduced");
    }
}
