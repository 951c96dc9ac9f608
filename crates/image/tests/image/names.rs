use std::path::Path;
use std::process::Command;

use ipcsnap_image::NameTable;

#[test]
fn a_switch_in_a_stripped_library_is_read_as_a_table() {
    let folder = tempfile::TempDir::new().unwrap();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/image/programs/names.c");
    for level in ["-O1", "-O2"] {
        let library = folder.path().join(level);
        let mut build = Command::new("cc");
        build.args(["-Wall", "-Werror", "-shared", "-fPIC", "-s", level]).arg(&source).arg("-o").arg(&library);
        assert!(build.status().unwrap().success());
        let table = NameTable::find(&library, "<no name>").unwrap();
        let names = [0x10001, 0x10005, 0x10007, 0x20001, 0x30002, 0x9000_0001].map(|number| table.name(number));
        assert_eq!(names, ["one", "five", "seven", "lone", "second", "high"].map(Some), "{level}");
        assert_eq!([0, 0x10006, 0x10008, u32::MAX].map(|number| table.name(number)), [None; 4], "{level}");
        assert!(NameTable::find(&library, "seven").is_none());
    }
}
