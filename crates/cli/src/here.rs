//! `{here}` in a config file: the folder that the file is in, so that it works from any other.

pub const HERE: &str = "{here}";

/// Whatever quotes are open round `{here}`, the shell reads `folder` as plain text.
pub fn fill_in_shell_line(line: &str, folder: &str) -> String {
    let (mut filled, mut open, mut is_escaped) = (String::new(), None, false);
    for (index, part) in line.split(HERE).enumerate() {
        if index > 0 {
            let quote = String::from_iter(open);
            filled += &format!("{quote}{}{quote}", crate::shell::line([folder]));
        }
        for letter in part.chars() {
            match (std::mem::take(&mut is_escaped), open, letter) {
                (false, None | Some('"'), '\\') => is_escaped = true,
                (false, None, '"' | '\'') => open = Some(letter),
                (false, Some(quote), _) if quote == letter => open = None,
                _ => {}
            }
        }
        filled += part;
    }
    filled
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_stays_text_within_any_quotes() {
        let folder = "/it's a \"$(b)\"";
        let line = fill_in_shell_line(r#"printf '%s|' {here}/a "{here}/\"b" '\'{here} 'x={here}' \'{here}"#, folder);
        let printed = std::process::Command::new("sh").args(["-c", &line]).output().unwrap().stdout;
        assert_eq!(String::from_utf8(printed).unwrap(), r#"@/a|@/"b|\@|x=@|'@|"#.replace('@', folder));
    }
}
