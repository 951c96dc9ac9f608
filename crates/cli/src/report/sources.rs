//! The page's source files, with each line marked as reached or not.

use std::collections::BTreeMap;
use std::path::Path;

use ipcsnap_engine::CampaignCoverage;
use maud::{Markup, html};

use super::coverage::share;

const MOST_SOURCE_BYTES: usize = 4 << 20;
/// The paths come from the target's debug information, and the page is passed on, so no other file gets into it.
const EXTENSIONS: &str = "c h cc hh cpp hpp cxx hxx c++ inc inl tcc m mm rs go zig d swift s y l";

pub fn section(coverage: &CampaignCoverage) -> Markup {
    let reached = |lines: &BTreeMap<u32, bool>| lines.values().filter(|&&is_reached| is_reached).count();
    let mut files = Vec::from_iter(coverage.lines.iter().map(|(path, lines)| (path, lines, reached(lines))));
    files.sort_by_key(|&(.., reached)| std::cmp::Reverse(reached));
    let (entered, untouched) = files.split_at(files.partition_point(|&(.., reached)| reached > 0));
    let mut room = MOST_SOURCE_BYTES;
    html! {
        h2 #lines { "Source lines" }
        @if files.is_empty() { p { "The target has no line tables. Build it with " code { "-g" } " to get them." } }
        @for &(path, lines, reached) in entered {
            details {
                summary { code { (path) } " " span.number.quiet { (share(reached, lines.len())) } }
                @match read(Path::new(path), lines, &mut room) {
                    Ok(text) => { (listing(&text, lines)) }
                    Err(why) => { p { "The source is not shown: " (why) ". Lines not reached: " (missed(lines)) "." } }
                }
            }
        }
        @if !untouched.is_empty() {
            details {
                summary { "Files with no line reached: " (untouched.len()) }
                pre { @for (path, ..) in untouched { (path) "\n" } }
            }
        }
    }
}

fn read(path: &Path, lines: &BTreeMap<u32, bool>, room: &mut usize) -> Result<String, &'static str> {
    let is_source =
        |extension: &std::ffi::OsStr| EXTENSIONS.split(' ').any(|known| extension.eq_ignore_ascii_case(known));
    let real = path.canonicalize().ok().filter(|real| real.is_file() && real.extension().is_some_and(is_source));
    let real = real.ok_or("it is not on this machine")?;
    let size = real.metadata().map_or(usize::MAX, |file| file.len() as usize);
    *room = room.checked_sub(size).ok_or("the page holds 4 MiB of source at most")?;
    let bytes = ipcsnap_engine::read_file(&real).map_err(|_| "it cannot be read")?;
    let text = String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned();
    let is_long_enough = lines.last_key_value().is_none_or(|(&last, _)| last as usize <= text.lines().count());
    is_long_enough.then_some(text).ok_or("it has changed since the build")
}

fn listing(text: &str, lines: &BTreeMap<u32, bool>) -> Markup {
    let class = |number: u32| lines.get(&number).map(|&is_reached| if is_reached { "hit" } else { "miss" });
    html! { pre.source { @for (number, line) in (1..).zip(text.lines()) { span class=[class(number)] { (line) } } } }
}

/// `3-9, 14`: stretches with no reached line among them.
fn missed(lines: &BTreeMap<u32, bool>) -> String {
    let lines = Vec::from_iter(lines);
    let stretches = lines.chunk_by(|one, next| one.1 == next.1).filter_map(|stretch| match stretch {
        [(only, false)] => Some(only.to_string()),
        [(first, false), .., (last, _)] => Some(format!("{first}-{last}")),
        _ => None,
    });
    Some(Vec::from_iter(stretches).join(", ")).filter(|list| !list.is_empty()).unwrap_or("none".into())
}
