//! A store's URL, with all that it leaves out filled in.

use std::path::PathBuf;
use std::time::Duration;

use crate::hosts::{self, Host};
use crate::parameters::{Environment, Parameters};
use crate::tls::Tls;
use crate::url::{Url, encode};
use crate::{Error, files};

/// Where a store is, and how to log in there. It holds the password, so it cannot be printed.
#[derive(Clone)]
pub struct Address {
    url: Url,
    pub(crate) parameters: Parameters,
    pub(crate) hosts: Vec<Host>,
    pub(crate) tls: Tls,
    pub(crate) connect_timeout: Option<Duration>,
    user: String,
}

impl Address {
    /// Reads a `postgresql://` URL, and the `PG*` variables and files that complete it.
    pub fn parse(url: &str) -> Result<Self, Error> {
        Self::parse_in(url, &|name| match name {
            // With no such variable it is the account's, whose root certificate still counts.
            "HOME" => std::env::home_dir()?.into_os_string().into_string().ok(),
            _ => std::env::var(name).ok(),
        })
    }

    /// The same, with other variables than the process's.
    pub fn parse_in(url: &str, environment: Environment<'_>) -> Result<Self, Error> {
        let url = Url::parse(url)?;
        let parameters = Parameters::gather(&url, environment)?;
        let is_name = |name: &str| {
            (1..64).contains(&name.len()) && name.chars().all(|c| c.is_alphanumeric() || c == '_')
        };
        if url.query.iter().any(|pair| pair.name == "ctrlrun_schema" && !is_name(&pair.value))
            || !parameters.get("ctrlrun_schema").is_none_or(is_name)
        {
            return Err(Error::settings(
                "`ctrlrun_schema` must be 1 to 63 letters, digits and `_`",
            ));
        }
        let user = match parameters.get("user") {
            Some(user) => user.to_owned(),
            None => whoami::username().map_err(|_| Error::settings("the URL names no user"))?,
        };
        let seconds = parameters.get("connect_timeout").map(|text| text.trim().parse::<u32>());
        let seconds = seconds
            .transpose()
            .map_err(|_| Error::settings("`connect_timeout` takes a whole number of seconds"))?;
        let connect_timeout = seconds.filter(|it| *it > 0).map(|it| Duration::from_secs(it.into()));
        let (hosts, tls) = (hosts::list(&parameters)?, Tls::new(&parameters)?);
        Ok(Self { url, parameters, hosts, tls, connect_timeout, user })
    }

    /// The store's schema: letters, digits and `_`.
    pub fn schema(&self) -> &str {
        self.parameters.get("ctrlrun_schema").unwrap_or("public")
    }

    /// The role.
    pub fn user(&self) -> &str {
        &self.user
    }

    /// The database.
    pub fn database(&self) -> &str {
        self.parameters.get("dbname").unwrap_or(&self.user)
    }

    /// Each `host:port`.
    pub fn place(&self) -> String {
        self.hosts.iter().map(Host::to_string).collect::<Vec<_>>().join(",")
    }

    /// The file is read each time, since passwords are rotated in it.
    pub(crate) fn password(&self, host: &Host) -> Option<String> {
        let given = |name| self.parameters.get(name).map(str::to_owned);
        given("password").or_else(|| {
            let file = given("passfile").map(PathBuf::from);
            let file = file.or_else(|| self.parameters.in_home(".pgpass"))?;
            let names = [&*host.name, if host.is_socket() { "localhost" } else { &host.name }];
            files::password(&file, &names, [&host.port.to_string(), self.database(), &self.user])
        })
    }

    /// The URL as it was typed, for another schema.
    pub fn url(&self, schema: &str) -> String {
        let others = self.url.query.iter().filter(|pair| pair.name != "ctrlrun_schema");
        let others: String = others.map(|pair| format!("{}&", pair.typed)).collect();
        format!("{}?{others}ctrlrun_schema={schema}", self.url.base)
    }

    /// A URL for a database behind a proxy on a local port, which takes plain text.
    pub fn url_through(&self, port: u16, database: &str) -> String {
        // The password may have come from a file, under the server's own address.
        let password = self.password(&self.hosts[0]).map(|word| format!(":{}", encode(&word)));
        let (user, password) = (encode(&self.user), password.unwrap_or_default());
        let place = format!("127.0.0.1:{port}/{}", encode(database));
        // SQLAlchemy knows only this spelling of the scheme.
        let mut url = format!("postgresql://{user}{password}@{place}?sslmode=disable");
        // Whoever is given the URL inherits the variables, which outrank what it leaves out. Not
        // every client knows these parameters, so they are given only then.
        let inherited = |name| {
            let is_typed = self.url.query.iter().any(|pair| pair.name == name);
            self.parameters.get(name).filter(|_| !is_typed)
        };
        for (name, value) in [("hostaddr", "127.0.0.1"), ("channel_binding", "disable")] {
            if inherited(name).is_some() {
                url += &format!("&{name}={value}");
            }
        }
        if inherited("sslrootcert") == Some("system") {
            url += "&sslrootcert=";
        }
        url
    }

    /// The parameters of the URL that say nothing of where the server is or how it is reached,
    /// each as `&name=value`.
    pub fn session_parameters(&self) -> String {
        let of_session = |name: &str| ["options", "application_name"].contains(&name);
        let pairs = self.url.query.iter().filter(|pair| of_session(&pair.name));
        pairs.map(|pair| format!("&{}={}", pair.name, encode(&pair.value))).collect()
    }

    /// A text that may quote one of the URLs above, with the passwords taken out.
    pub fn redact(&self, text: &str) -> String {
        let encoded = self.password(&self.hosts[0]).map(|word| encode(&word));
        let mut text = text.to_owned();
        for password in self.url.typed_password.iter().chain(&encoded) {
            text = text.replace(&format!(":{password}@"), ":***@");
        }
        for pair in self.url.query.iter().filter(|pair| pair.name.ends_with("password")) {
            text = text.replace(&pair.typed, &format!("{}=***", pair.name));
        }
        text
    }
}
