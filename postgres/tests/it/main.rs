//! The client against real servers.

mod tls;
mod urls;

use std::time::Duration;

use ctrlrun_postgres::{Address, Connection, Patience, Purpose};

type Variables<'a> = &'a [(&'a str, &'a str)];

fn address(url: &str, variables: Variables) -> Result<Address, String> {
    let look_up = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
    Address::parse_in(url, &look_up).map_err(|why| why.to_string())
}

/// The value of an SQL expression, or why there is no session.
fn ask(url: &str, variables: Variables, expression: &str) -> Result<String, String> {
    let patience = Patience::of(Duration::from_secs(60));
    Connection::open(&address(url, variables)?, Purpose::Writing, &patience)
        .and_then(|mut it| it.run(&format!("SELECT {expression}")))
        .map(|outcomes| outcomes[0].value(0).unwrap())
        .map_err(|why| why.to_string())
}

#[track_caller]
fn assert_refused<T>(result: Result<T, String>, words: &str) {
    let why = result.map(drop).expect_err(words);
    assert!(why.contains(words) && !why.contains("s3cret"), "{why}");
}
