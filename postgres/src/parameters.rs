//! Where the values of libpq's parameters come from: the URL, then a service, then `PG*`.

use std::collections::HashMap;
use std::path::PathBuf;

use crate::keywords::{PARAMETERS, Takes::OneOf, is_known};
use crate::url::Url;
use crate::{Error, files};

/// Looks up an environment variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Clone)]
pub struct Parameters {
    values: HashMap<&'static str, String>,
    home: Option<PathBuf>,
}

impl Parameters {
    pub fn gather(url: &Url, environment: Environment<'_>) -> Result<Self, Error> {
        let home = environment("HOME").map(PathBuf::from);
        let mut all = Self { values: HashMap::new(), home };
        // The first value that is offered stands, and in a URL the last one does.
        for pair in url.query.iter().rev() {
            match (&*pair.name, &*pair.value) {
                ("ssl", "true") => all.offer("sslmode", "require", "ssl")?,
                ("sslca", path) => all.offer("sslrootcert", path, "ssl-ca")?,
                (name, value) => all.offer(name, value, name)?,
            }
        }
        url.implied.iter().try_for_each(|(name, value)| all.offer(name, value, name))?;
        let service = all.values.get("service").cloned().or_else(|| environment("PGSERVICE"));
        if let Some(service) = service.filter(|name| !name.is_empty()) {
            let own = environment("PGSERVICEFILE").map(PathBuf::from);
            let own = own.or_else(|| all.in_home(".pg_service.conf"));
            let shared = environment("PGSYSCONFDIR").unwrap_or("/etc/postgresql-common".into());
            let shared = PathBuf::from(shared).join("pg_service.conf");
            for (name, value) in files::service(&service, own.into_iter().chain([shared]))? {
                all.offer(&name, &value, &format!("{name} of the service {service}"))?;
            }
        }
        for (name, variable, _) in PARAMETERS.iter().filter(|known| !known.1.is_empty()) {
            environment(variable).iter().try_for_each(|value| all.offer(name, value, variable))?;
        }
        Ok(all)
    }

    /// Sets a parameter that has no value yet. `source` is what the user called it.
    fn offer(&mut self, name: &str, value: &str, source: &str) -> Result<(), Error> {
        let Some((name, _, takes)) = PARAMETERS.iter().find(|known| known.0 == name) else {
            return unknown(name);
        };
        if self.values.contains_key(name) {
            return Ok(());
        }
        let value = match takes {
            // An unset shell variable must not turn a protection off.
            OneOf(allowed)
                if !value.is_empty() || ["sslmode", "channel_binding"].contains(name) =>
            {
                let found = allowed.iter().find(|it| it.eq_ignore_ascii_case(value));
                found.ok_or_else(|| match allowed {
                    [] => Error::Settings(format!("{source} is not supported")),
                    _ => {
                        Error::Settings(format!("{source} must be one of: {}", allowed.join(", ")))
                    }
                })?
            }
            _ => value,
        };
        self.values.insert(name, value.to_owned());
        Ok(())
    }

    /// An empty value stands for the default.
    pub fn get(&self, name: &str) -> Option<&str> {
        debug_assert!(is_known(name), "{name}");
        self.values.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// A file in the home folder, if it is there.
    pub fn in_home(&self, path: &str) -> Option<PathBuf> {
        self.home.as_ref().map(|home| home.join(path)).filter(|path| path.exists())
    }
}

/// Hosted databases add parameters for other clients, which do no harm. A slip in one of ours does.
fn unknown(name: &str) -> Result<(), Error> {
    let lower = name.to_lowercase();
    let distance = |known: &&str| strsim::damerau_levenshtein(known, &lower);
    let nearest = PARAMETERS.iter().map(|known| known.0).min_by_key(distance).unwrap_or_default();
    if distance(&nearest) <= 1 + usize::from(nearest.len() > 6) || lower.starts_with("ssl") {
        let advice = format!("the parameter {name:?} is unknown; did you mean `{nearest}`?");
        return Err(Error::Settings(advice));
    }
    tracing::warn!("the URL parameter {name:?} is ignored");
    Ok(())
}
