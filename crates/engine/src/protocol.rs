//! The argument of `--protocol`: a name, or a file with all that it includes.

use std::path::Path;

use ipcsnap_protocols::{BUILT_INS, Wanted, included};

use crate::{Error, Result, read_file};

/// A name wins over a file that is called the same; `./NAME` is the file.
pub fn read_protocol(given: &Path) -> Result<Wanted> {
    let name = given.to_string_lossy();
    if let Some(wanted) = Wanted::named(&name) {
        return Ok(wanted);
    }
    if !given.exists() {
        let names = BUILT_INS.iter().map(|known| known.name).collect::<Vec<_>>().join(", ");
        return Err(Error::UnknownProtocol { given: given.into(), names });
    }
    // The including file keeps the name that it was given by, so that a cycle back to it is seen.
    let own = given.canonicalize().ok();
    let mut include = |from: &str, path: &str| {
        let beside = Path::new(from).parent().unwrap_or(Path::new("")).join(path);
        if let Some(text) = included(path).filter(|_| !beside.exists()) {
            return Ok((path.to_owned(), text.into()));
        }
        if beside.exists() && !beside.is_file() {
            return Err(format!("{beside:?} is not a regular file"));
        }
        let content = read_file(&beside).map_err(|error| error.to_string())?;
        let real = beside.canonicalize().unwrap_or(beside);
        Ok((if Some(&real) == own.as_ref() { name.to_string() } else { real.to_string_lossy().into() }, content))
    };
    Wanted::from_file(&name, &read_file(given)?, &mut include).map_err(Error::BadProtocol)
}
