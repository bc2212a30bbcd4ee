//! A URL, split as libpq splits it. That is not how a browser does: there may be several hosts or
//! none, `#` is an ordinary character, and `+` is no space.

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::Error;
use crate::keywords::{KEYWORD_STRING, is_keyword_string};

/// One `name=value` of a URL's query.
#[derive(Clone)]
pub struct Pair {
    pub name: String,
    pub value: String,
    pub typed: String,
}

#[derive(Clone)]
pub struct Url {
    /// All that precedes the query, as it was typed.
    pub base: String,
    pub typed_password: Option<String>,
    /// What the base sets, under the names of parameters.
    pub implied: Vec<(&'static str, String)>,
    pub query: Vec<Pair>,
}

/// No part of the URL is quoted, since a misplaced password can be anywhere in it.
fn malformed(why: &str) -> Error {
    Error::Settings(format!("the Postgres URL is malformed: {why}"))
}

impl Url {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        let rest = ["postgresql://", "postgres://"].iter().find_map(|it| text.strip_prefix(it));
        let rest = rest.ok_or_else(|| match is_keyword_string(text) {
            true => Error::settings(KEYWORD_STRING),
            false => malformed("it does not start with `postgresql://`"),
        })?;
        let (login, rest) = split_login(rest);
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, database) = place.split_once('/').unwrap_or((place, ""));
        let (user, password) =
            login.split_once(':').map_or((login, None), |(user, word)| (user, Some(word)));

        let stray = || malformed("write `/` in a password as %2F, and `@` in a name as %40");
        if database.contains('@') {
            return Err(stray());
        }
        let base = text[..text.len() - rest.len() + place.len()].to_owned();
        let pair = |typed: &str| {
            let (name, value) = typed.split_once('=').unwrap_or((typed, ""));
            if name.contains('@') {
                return Err(stray());
            }
            if name == typed {
                return Err(malformed("a parameter has no `=`; write `&` in a value as %26"));
            }
            // Some clients spell the names with hyphens, as in `ssl-mode`.
            let name = decode(name)?.replace('-', "");
            let value = match &*name {
                // A form encoder leaves these, and no server setting starts so.
                "options" => decode(&value.replace("-c+", "-c ").replace("+-", " -"))?,
                _ => decode(value)?,
            };
            Ok(Pair { name, value, typed: typed.to_owned() })
        };
        let query = query.split('&').filter(|typed| !typed.is_empty()).map(pair);
        let query = query.collect::<Result<_, _>>()?;

        let hosts = hosts.split(',').map(split_port).collect::<Result<Vec<_>, _>>()?;
        let (hosts, ports): (Vec<_>, Vec<_>) = hosts.into_iter().unzip();
        let (hosts, ports) = (hosts.join(","), ports.join(","));
        let parts = [
            ("user", user),
            ("password", password.unwrap_or_default()),
            ("host", &hosts),
            ("port", &ports),
            ("dbname", database),
        ];
        let given = parts.into_iter().filter(|(_, part)| !part.is_empty());
        let implied = given.map(|(name, part)| Ok((name, decode(part)?)));
        let implied = implied.collect::<Result<_, Error>>()?;
        Ok(Self { base, typed_password: password.map(str::to_owned), implied, query })
    }
}

/// The user and password, and what follows their `@`.
fn split_login(text: &str) -> (&str, &str) {
    let head = text.split('/').next().unwrap_or_default();
    // A `?` starts the query unless it is in the password, as it is if no parameter follows it.
    let starts_query = |&(place, _): &(usize, _)| {
        head[..place].contains('@') || !head[..place].contains(':') || {
            is_keyword_string(&head[place + 1..])
        }
    };
    let end = head.match_indices('?').find(starts_query).map_or(head.len(), |(place, _)| place);
    head[..end].rfind('@').map_or(("", text), |place| (&text[..place], &text[place + 1..]))
}

fn split_port(text: &str) -> Result<(&str, &str), Error> {
    let Some(inner) = text.strip_prefix('[') else {
        return Ok(text.split_once(':').unwrap_or((text, "")));
    };
    match inner.split_once(']') {
        Some((host, "")) => Ok((host, "")),
        Some((host, port)) if port.starts_with(':') => Ok((host, &port[1..])),
        _ => Err(malformed("an IPv6 address is written [::1] or [::1]:5432")),
    }
}

fn decode(text: &str) -> Result<String, Error> {
    let decoded = percent_decode_str(text).decode_utf8().ok().filter(|it| !it.contains('\0'));
    decoded.map(Into::into).ok_or_else(|| malformed("a %-escape gives a NUL, or no UTF-8"))
}

pub fn encode(text: &str) -> String {
    const RESERVED: &percent_encoding::AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}
