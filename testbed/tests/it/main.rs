//! The throwaway server is what the other tests take it for.

use std::net::TcpStream;

use ctrlrun_testbed::Postgres;

#[test]
fn a_server_survives_a_restart_and_ends_with_its_owner() {
    let Some(server) = Postgres::start() else { return };
    let schema = server.create_schema();
    server.sql(&format!("CREATE TABLE {schema}.t AS SELECT 7"));
    server.restart();
    assert_eq!(server.sql(&format!("TABLE {schema}.t")), "7");

    let tls = "SELECT current_user, ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
    assert_eq!(server.sql(&format!("\\connect {}\n{tls}", server.managed_url())), "managed|t");
    if let Some(pooler) = server.pooler_url() {
        assert_eq!(server.sql(&format!("\\connect {pooler}\nTABLE {schema}.t")), "7");
    }

    let port = server.port();
    drop(server);
    assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
}
