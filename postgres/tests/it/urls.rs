//! Each form of a URL works, or is refused by name.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use ctrlrun_testbed::{Postgres, free_port, postgres};

use super::{address, ask, assert_refused};

#[test]
fn a_socket_several_hosts_and_the_environment_lead_to_the_server() {
    let Some(server) = postgres() else { return };
    let (port, closed) = (server.port().to_string(), free_port());
    let folder = server.socket_folder().to_str().unwrap();
    let over_socket =
        |url: String, variables| ask(&url, variables, "inet_server_addr() IS NULL").unwrap();
    assert_eq!(
        over_socket(format!("postgres://postgres@/postgres?host={folder}&port={port}"), &[]),
        "t"
    );
    let escaped = folder.replace('/', "%2F");
    assert_eq!(over_socket(format!("postgres://postgres@{escaped}:{port}"), &[]), "t");
    assert_eq!(
        over_socket(format!("postgres://postgres@127.0.0.1:{closed},127.0.0.1:{port}/"), &[]),
        "f"
    );
    let variables = [("PGHOST", "127.0.0.1"), ("PGPORT", &port), ("PGUSER", "postgres")];
    assert_eq!(over_socket("postgresql://".into(), &variables), "f");
    let standby_only = format!("{}&target_session_attrs=standby", server.url());
    assert_refused(ask(&standby_only, &[], "1"), "target_session_attrs");
}

#[test]
fn an_unusual_role_and_password_mean_what_they_do_to_libpq() {
    let Some(server) = Postgres::start() else { return };
    server.sql("ALTER ROLE managed PASSWORD 'a+b#c?d e'; CREATE ROLE \"Zoë O'Neil@x\" LOGIN");
    let place = format!("127.0.0.1:{}/postgres", server.port());
    for (url, role) in [
        (format!("postgres://managed:a+b#c?d%20e@{place}"), "managed"),
        (format!("postgres://{place}?user=managed&password=a+b#c?d%20e"), "managed"),
        (format!("postgres://Zo%C3%AB%20O'Neil%40x@{place}"), "Zoë O'Neil@x"),
    ] {
        assert_eq!(ask(&url, &[], "current_user").unwrap(), role);
    }
}

#[test]
fn a_service_file_and_a_password_file_are_read_however_they_were_saved() {
    let Some(server) = postgres() else { return };
    let (home, port) = (tempfile::tempdir().unwrap(), server.port());
    let variables = [("HOME", home.path().to_str().unwrap()), ("PGSERVICE", "gate")];
    assert_refused(address("postgres://", &variables), "PGSERVICE");
    let services = format!(
        "[other]\nport=1\n\n# ours\n[gate]\nhost=127.0.0.1\nport = {port}\nuser=managed\ndbname=postgres\n"
    );
    let passwords =
        format!("elsewhere:*:*:*:wrong\n127.0.0.1:{port}:*:managed:{}\n", Postgres::PASSWORD);
    for save in [str::to_owned, |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
        for (name, text) in [(".pg_service.conf", &services), (".pgpass", &passwords)] {
            fs::write(home.path().join(name), save(text)).unwrap();
            fs::set_permissions(home.path().join(name), fs::Permissions::from_mode(0o600)).unwrap();
        }
        assert_eq!(ask("postgres://", &variables, "current_user").unwrap(), "managed");
    }
    assert_eq!(ask("postgres://postgres@", &variables, "current_user").unwrap(), "postgres");
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name_and_no_password_is_quoted() {
    for (url, words) in [
        ("host=db password=s3cret", "`key=value`"),
        ("postgres://a:s3cret@db?sslmode=verify_full", "sslmode must be one of"),
        ("postgres://a:s3cret@db?sslmode=", "sslmode must be one of"),
        ("postgres://a:s3cret@db?sslmod=require", "did you mean `sslmode`"),
        ("postgres://a:s3cret@db?require_auth=scram-sha-256", "require_auth is not supported"),
        ("postgres://a:s3cret@db?requirepeer=postgres", "requirepeer is not supported"),
        ("postgres://a:s3cret@db?sslcrldir=/lists", "sslcrldir is not supported"),
        ("postgres://a:s3cret@db?gssencmode=require", "gssencmode"),
        ("postgres://a:s3cret@db?sslrootcert=system&sslmode=require", "verify-full"),
        ("postgres://a:x/s3cret@db/gate", "%2F"),
        ("postgres://a:s3cret@db:port", "a port is a number"),
        ("postgres://a:s3cret@one,two?port=1,2,3", "different numbers"),
        ("postgres://a:s3cret@db?ctrlrun_schema=a%22b", "ctrlrun_schema"),
    ] {
        assert_refused(address(url, &[]), words);
    }
    assert_refused(address("postgres://a@db", &[("PGSSLMODE", "requre")]), "PGSSLMODE");
}
