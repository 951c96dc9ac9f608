//! `--config FILE`: the target's options in TOML. They are turned into words and go through the same parser.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::parser::ValueSource::CommandLine;
use clap::{ArgAction, Parser, ValueEnum};
use toml::{Table, Value};

use crate::here::{HERE, fill_in_shell_line};
use crate::target::TargetOptions;

const MAX_BYTES: usize = 1 << 20;

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
struct Config {
    #[command(flatten)]
    target: TargetOptions,
}

pub fn read(path: &Path) -> Result<TargetOptions> {
    let (bytes, file) = (ipcsnap_engine::read_file(path)?, std::path::absolute(path)?);
    parse(&bytes, file.parent().unwrap_or(&file)).with_context(|| format!("{path:?} cannot be used for `--config`"))
}

fn parse(bytes: &[u8], folder: &Path) -> Result<TargetOptions> {
    ensure!(bytes.len() <= MAX_BYTES, "it is larger than the limit of 1 MiB");
    let table: Table = str::from_utf8(bytes).context("save it as UTF-8")?.trim_start_matches('\u{feff}').parse()?;
    let parser = <Config as clap::CommandFactory>::command();
    let keys: Vec<_> =
        parser.get_arguments().filter_map(|option| option.get_long()).filter(|&key| key != "config").collect();
    let (mut words, mut command) = (Vec::new(), Vec::new());
    for (written, value) in table {
        let key = written.to_lowercase().replace('_', "-");
        match (key.as_str(), value) {
            ("command", Value::String(line)) => command = shell_words::split(&line).context("in `command`")?,
            ("command", value) => command = values(&key, value)?,
            (key, _) if !keys.contains(&key) => bail!("{written:?} is not one of: command, {}", keys.join(", ")),
            ("live" | "no-contain", Value::Boolean(given)) => words.extend(given.then(|| format!("--{key}"))),
            (key, value) => words.extend(values(key, value)?.iter().map(|value| format!("--{key}={value}"))),
        }
    }
    let words = words.into_iter().chain(["--".into()]).chain(command).map(|word| fill_in(word, folder));
    let words = words.collect::<Result<Vec<_>>>()?;
    Ok(Config::try_parse_from(words).map_err(|error| anyhow!(first_paragraph(&error)))?.target)
}

fn fill_in(word: String, folder: &Path) -> Result<String> {
    if !word.contains(HERE) {
        return Ok(word);
    }
    let folder = folder.to_str().context("`{here}` needs the file to be in a folder whose path is UTF-8")?;
    let is_shell_line = word.starts_with("--client=") || word.starts_with("--setup=");
    Ok(if is_shell_line { fill_in_shell_line(&word, folder) } else { word.replace(HERE, folder) })
}

/// An array repeats its option, and so does a table of variables.
fn values(key: &str, value: Value) -> Result<Vec<String>> {
    let word = |value: Value| match value {
        Value::String(text) => Ok(text),
        Value::Integer(_) | Value::Float(_) => Ok(value.to_string()),
        other => Err(anyhow!("`{key}` takes text or a number, and has a value of type {}", other.type_str())),
    };
    match value {
        Value::Array(items) => items.into_iter().map(word).collect(),
        Value::Table(all) if key == "env" => {
            all.into_iter().map(|(name, value)| Ok(name + "=" + &word(value)?)).collect()
        }
        single => Ok(vec![word(single)?]),
    }
}

/// What a file would hold to give `target`.
pub fn table_of(target: &TargetOptions) -> Result<Table> {
    let number = |number: Option<u64>| number.map(|number| number.to_string());
    // A replay has no need of these.
    let of_the_campaign = [
        ("receiver", target.receiver.clone()),
        ("sender", target.sender.clone()),
        ("channel", number(target.channel.map(|number| number as u64))),
        ("after", number(target.after.map(u64::from))),
        ("before", target.before.clone()),
        ("idle", number(target.idle)),
        ("single", target.single.clone()),
        ("protocol", target.protocol.as_ref().map(|path| path.to_string_lossy().into())),
        ("coverage", target.coverage.and_then(|kind| Some(kind.to_possible_value()?.get_name().into()))),
    ];
    let lists = [("include", &target.include), ("exclude", &target.exclude)];
    let lists = lists.into_iter().flat_map(|(key, names)| names.iter().map(move |name| (key, Some(name.clone()))));
    let words = of_the_campaign.into_iter().chain(lists).filter_map(|(key, value)| Some(format!("--{key}={}", value?)));
    let parser = <Config as clap::CommandFactory>::command();
    let given = parser.clone().try_get_matches_from(words.map(Into::into).chain(target.replay_words()))?;

    let mut table = Table::new();
    for option in parser.get_arguments() {
        let (id, key) = (option.get_id().as_str(), option.get_long().unwrap_or("command"));
        let Some(raw) = given.get_raw(id).filter(|_| given.value_source(id) == Some(CommandLine)) else { continue };
        let mut texts = Vec::from_iter(raw.map(|text| Value::from(&*text.to_string_lossy())));
        let value = match option.get_action() {
            ArgAction::SetTrue => true.into(),
            ArgAction::Set => texts.remove(0),
            _ => texts.into(),
        };
        table.insert(key.into(), value);
    }
    let is_faithful = parse(table.to_string().as_bytes(), Path::new(HERE))? == *target;
    ensure!(is_faithful, "the target's options cannot be written as TOML; each must be UTF-8");
    Ok(table)
}

/// What is wrong, on one line, without the usage that follows.
pub fn first_paragraph(error: &clap::Error) -> String {
    let text = error.to_string();
    let lines: Vec<_> =
        text.trim_start_matches("error: ").lines().map(str::trim).take_while(|line| !line.is_empty()).collect();
    lines.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_reads_the_same_however_it_was_written() {
        let clean =
            "command = ['./broker', 'a b']\nsender-uid = 7\ntracker = 'soft-dirty'\nenv = ['A=1']\nno-contain = true\n";
        let other = "\u{feff}# é\r\n\r\nCommand='./broker \"a b\"'\r\n\tsender_uid=7\r\ntracker = 'Soft-Dirty'\r\n\
            no_contain = true\r\n[env]\r\nA = 1";
        let options = parse(clean.as_bytes(), Path::new("/")).unwrap();
        assert_eq!((options.sender_uid, options.command.len(), options.no_contain), (Some(7), 2, true));
        assert_eq!(parse(other.as_bytes(), Path::new("/")).unwrap(), options);
    }

    #[test]
    fn options_are_written_as_they_were_read() {
        let text = "command = ['./broker', '-x']\nreceiver = '-r'\nbefore = 'A'\ninclude = ['B', 'C']\nlive = true\n\
            coverage = 'none'\nprotocol = 'dbus'\nenv = ['A=1']\ntimeout = '9'\noracle = ['all']\nforbid = ['a,b']";
        let table = table_of(&parse(text.as_bytes(), Path::new("/")).unwrap()).unwrap();
        assert_eq!(table, text.parse().unwrap());
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, named) in
            [("clinet = 'x'", "clinet"), ("timeout = 0", "--timeout"), ("cwd = true", "cwd"), ("a =", "line 1")]
        {
            let error = format!("{:#}", parse(text.as_bytes(), Path::new("/")).unwrap_err());
            assert!(error.contains(named), "{error}");
        }
    }
}
