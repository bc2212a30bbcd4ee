//! libpq's service file and password file.

use std::fs;
use std::path::{Path, PathBuf};

use crate::Error;

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.trim_start_matches('\u{feff}').lines().filter(|line| !line.trim_start().starts_with('#'))
}

/// The settings of a service, from the first file that defines it.
pub fn service(
    name: &str,
    files: impl Iterator<Item = PathBuf>,
) -> Result<Vec<(String, String)>, Error> {
    let heading = format!("[{name}]");
    for path in files.filter(|path| path.exists()) {
        let unusable = |why: &dyn std::fmt::Display| {
            Error::Settings(format!("the service file {}: {why}", path.display()))
        };
        let text = fs::read_to_string(&path).map_err(|why| unusable(&why))?;
        let mut rest = lines(&text).map(str::trim).filter(|line| !line.is_empty());
        if rest.any(|line| line == heading) {
            let setting = |line: &str| {
                let bad = || unusable(&format_args!("a line of {heading} is not `name=value`"));
                let (name, value) = line.split_once('=').ok_or_else(bad)?;
                Ok((name.trim().to_owned(), value.trim().to_owned()))
            };
            return rest.take_while(|line| !line.starts_with('[')).map(setting).collect();
        }
    }
    Err(Error::Settings(format!(
        "no service file defines the service {name:?}, which `service` or PGSERVICE names"
    )))
}

/// The password on the first line that fits one of the host's names, the port, the database and the user.
pub fn password(path: &Path, hosts: &[&str], rest: [&str; 3]) -> Option<String> {
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&path.metadata().ok()?) & 0o077 != 0 {
        tracing::warn!("{} is not used, since others can read it; chmod 600 it", path.display());
        return None;
    }
    lines(&fs::read_to_string(path).ok()?).map(fields).find_map(|fields| {
        let [host, port, database, user, password, ..] = &fields[..] else { return None };
        let fits = |(field, value): (&String, &str)| field == "*" || field == value;
        let is_mine = hosts.iter().any(|name| fits((host, name)))
            && [port, database, user].into_iter().zip(rest).all(fits);
        is_mine.then(|| password.clone())
    })
}

fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut characters) = (Vec::new(), String::new(), line.chars());
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            other => field.push(other),
        }
    }
    fields.push(field);
    fields
}
