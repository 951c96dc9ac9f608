//! Writes a bundle: the launcher, and beside it a folder with this program, the target and its set-up.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ipcsnap_engine::{Survey, add_to_corpus, corpus_files, write_file};
use toml::{Table, Value};

use super::mirror::Mirror;
use super::{CONFIG, SEEDS, launcher};
use crate::config;
use crate::target::TargetOptions;

const NAMING_FILES: [&str; 5] = ["command", "client", "setup", "env", "protocol"];
const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

pub struct Plan<'a> {
    pub folder: &'a Path,
    /// Without `_fuzzer`.
    pub name: &'a str,
    pub target: &'a TargetOptions,
    pub with: &'a [PathBuf],
    pub seeds: &'a [PathBuf],
    pub dictionary: Option<&'a Path>,
}

pub struct Bundle {
    pub launcher: PathBuf,
    /// The target's files that are in it.
    pub copied: Vec<PathBuf>,
}

/// The target is recorded from the bundle before the bundle takes the place of an earlier one.
pub fn write(plan: &Plan) -> Result<Bundle> {
    let name = format!("{}_fuzzer", plan.name);
    let (launcher, files) = (plan.folder.join(&name), plan.folder.join(format!("{name}.files")));
    let script = launcher_script(&name);
    ensure!(
        !launcher.exists() && !files.exists() || fs::read(&launcher).is_ok_and(|earlier| earlier == script.as_bytes()),
        "{launcher:?} or its folder of files is there and is no bundle, so it is left alone; give another `--name`"
    );
    let (table, mirror) = relocate(plan)?;
    fs::create_dir_all(plan.folder).with_context(|| format!("could not make {:?}", plan.folder))?;
    let draft = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o755)).tempdir_in(plan.folder);
    let draft = draft.with_context(|| format!("could not write in {:?}", plan.folder))?;
    mirror.write(draft.path())?;
    fs::copy("/proc/self/exe", draft.path().join("ipcsnap")).context("could not copy this program")?;
    write_file(&draft.path().join(CONFIG), table.to_string().as_bytes())?;
    for seeds in plan.seeds {
        add_to_corpus(&draft.path().join(SEEDS), &corpus_files(seeds)?)?;
    }
    let bundled = TargetOptions { config: Some(draft.path().join(CONFIG)), ..TargetOptions::default() };
    (bundled.resolve()?.setup().and_then(|setup| Ok(Survey::take(&setup)?)))
        .context("the target does not run from the bundle; if it lacks a file, add that with `--with`")?;

    if let Some(dictionary) = plan.dictionary {
        write_file(&plan.folder.join(format!("{name}.dict")), &ipcsnap_engine::read_file(dictionary)?)?;
    }
    write_file(&launcher, script.as_bytes())?;
    fs::set_permissions(&launcher, fs::Permissions::from_mode(0o755))?;
    if files.exists() {
        fs::remove_dir_all(&files).with_context(|| format!("could not replace {files:?}"))?;
    }
    fs::rename(draft.keep(), &files).with_context(|| format!("could not make {files:?}"))?;
    Ok(Bundle { launcher, copied: mirror.files.into_iter().collect() })
}

fn launcher_script(name: &str) -> String {
    format!(
        "#!/bin/sh\n# Written by `ipcsnap bundle`. It takes libFuzzer's flags.\n\
         files=$(dirname \"$(readlink -f \"$0\")\")/{name}.files\nexec \"$files/ipcsnap\" {} \"$files\" \"$@\"\n",
        launcher::WORD
    )
}

/// The target's config as it reads in the bundle, and the files that it needs there.
fn relocate(plan: &Plan) -> Result<(Table, Mirror)> {
    let mut target = plan.target.clone();
    let is_private = |cwd: &PathBuf| cwd.to_string_lossy().contains("{tmp}");
    let cwd = target.cwd.clone().filter(|cwd| !is_private(cwd)).unwrap_or(".".into());
    let variable = |name: &str| {
        let given = plan.target.env.iter().rfind(|(given, _)| given == name).map(|(_, value)| value.clone());
        given.or_else(|| std::env::var_os(name))
    };
    let mut mirror = Mirror::new(&cwd, variable(LIBRARY_PATH));
    plan.with.iter().try_for_each(|path| mirror.add(path))?;

    // A program that `PATH` finds here may not be installed there.
    let search_path = variable("PATH").unwrap_or_default();
    let installed = |name: &OsStr| {
        let mut places = std::env::split_paths(&search_path).map(|folder| folder.join(name));
        places.find(|path| path.is_file() && !name.as_encoded_bytes().contains(&b'/'))
    };
    if let Some(program) = installed(&target.command[0]) {
        target.command[0] = program.into();
    }
    if let Some(line) = &mut target.client
        && let Some(word) = line.split_whitespace().next()
        && let Some(program) = installed(word.as_ref())
    {
        *line = line.replacen(word, &crate::shell::line([program]), 1);
    }

    let mut table = config::table_of(&target)?;
    for (key, value) in table.iter_mut().filter(|(key, _)| NAMING_FILES.contains(&key.as_str())) {
        let texts = match value {
            Value::Array(items) => Vec::from_iter(items),
            single => vec![single],
        };
        for text in texts {
            let Value::String(text) = text else { continue };
            if key != "protocol" {
                mirror.add_named_in(text)?;
                *text = mirror.relocate(text);
            } else if Path::new(text).is_file() {
                mirror.add(Path::new(text))?;
                *text = Mirror::place_of(Path::new(text));
            }
        }
    }
    if !target.cwd.as_ref().is_some_and(is_private) {
        table.insert("cwd".into(), Mirror::place_of(&cwd).into());
    }
    if !mirror.library_folders.is_empty()
        && let Value::Array(env) = table.entry("env").or_insert(Value::Array(Vec::new()))
    {
        let folders = Vec::from_iter(mirror.library_folders.iter().map(|folder| Mirror::place_of(folder)));
        let given = format!("{LIBRARY_PATH}=");
        let earlier = env.iter().rev().find_map(|variable| variable.as_str()?.strip_prefix(&given));
        env.push(
            format!("{given}{}", Vec::from_iter(folders.iter().map(String::as_str).chain(earlier)).join(":")).into(),
        );
    }
    Ok((table, mirror))
}
