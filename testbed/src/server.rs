//! A Postgres server that lives no longer than the process that started it.

use std::fs;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::Duration;

use nix::unistd::{Uid, User};

/// Waits for its stdin to close, which happens however the test process ends, then cleans up.
const REAPER: &str = r#"
cat >/dev/null
[ -f "$2/pgbouncer.pid" ] && kill "$(cat "$2/pgbouncer.pid")"
"$1/pg_ctl" stop -D "$2/data" -m immediate
rm -rf "$2"
"#;

const ACCESS: &str = "\
hostssl   all managed 127.0.0.1/32 scram-sha-256
hostnossl all managed 127.0.0.1/32 reject
host      all all     127.0.0.1/32 trust
host      replication all 127.0.0.1/32 trust
local     all all     trust
";

/// The server that the tests of this process share. Keep to a schema of your own on it.
///
/// `None` means that Postgres is not installed and the test should return. With `CI=true` that
/// panics instead.
pub fn postgres() -> Option<&'static Postgres> {
    static SHARED: OnceLock<Option<Postgres>> = OnceLock::new();
    SHARED.get_or_init(Postgres::start).as_ref()
}

/// A throwaway server on a loopback port, without `fsync`.
pub struct Postgres {
    binaries: PathBuf,
    folder: PathBuf,
    port: u16,
    pooler_port: OnceLock<Option<u16>>,
    reaper: Child,
}

impl Postgres {
    /// The password in [`Postgres::managed_url`], for tests that it is never printed.
    pub const PASSWORD: &str = "s3cret-of-the-testbed";

    /// Starts a server for one test alone, such as a test that restarts it.
    pub fn start() -> Option<Self> {
        let server = Self::launch(Self::initialise)?;
        server.sql(&format!(
            "CREATE ROLE managed LOGIN PASSWORD '{}'; GRANT CREATE ON DATABASE postgres TO managed",
            Self::PASSWORD
        ));
        Some(server)
    }

    /// Starts a standby, for which this server's commits wait from now on.
    pub fn synchronous_standby(&self) -> Self {
        let copy = |standby: &Self| {
            run(unprivileged(&self.binaries.join("pg_basebackup"))
                .args(["--no-sync", "-R", "-c", "fast", "-d", &self.url(), "-D"])
                .arg(standby.folder.join("data")));
        };
        let standby = Self::launch(copy).expect("Postgres is installed");
        self.sql("ALTER SYSTEM SET synchronous_standby_names = '*'; SELECT pg_reload_conf()");
        self.wait_until("EXISTS (SELECT FROM pg_stat_replication WHERE sync_state = 'sync')");
        standby
    }

    /// Makes a standby the primary.
    pub fn promote(&self) {
        assert_eq!(self.sql("SELECT pg_promote(true, 120)"), "t", "{}", self.log());
    }

    /// Crashes the server, and leaves it down.
    pub fn stop(&self) {
        assert!(self.control("stop"), "Postgres did not stop:\n{}", self.log());
    }

    /// Waits until an SQL condition holds.
    pub fn wait_until(&self, condition: &str) {
        let holds = (0..6000).any(|_| {
            std::thread::sleep(Duration::from_millis(10));
            self.sql(&format!("SELECT {condition}")) == "t"
        });
        assert!(holds, "it never came to be that {condition}");
    }

    /// Restarts the server with this certificate and key, both in PEM.
    pub fn present(&self, certificate: &str, key: &str) {
        self.write("data/server.crt", certificate);
        self.write("data/server.key", key);
        self.restart();
    }

    /// The folder of its Unix socket.
    pub fn socket_folder(&self) -> &Path {
        &self.folder
    }

    /// `fill` makes the data folder.
    fn launch(fill: impl FnOnce(&Self)) -> Option<Self> {
        let binaries = find("initdb", "postgresql")?.canonicalize().ok()?.parent()?.to_owned();
        let folder = tempfile::Builder::new().prefix("ctrlrun-pg-").tempdir();
        let folder = folder.expect("a temporary folder").keep();
        hand_over(&folder);
        let reaper = unprivileged("sh".as_ref())
            .args(["-c", REAPER, "reaper"])
            .args([&binaries, &folder])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Its own group, so that Ctrl-C does not end it before it has cleaned up.
            .process_group(0)
            .spawn()
            .expect("sh starts");
        let mut server = Self { binaries, folder, port: 0, pooler_port: OnceLock::new(), reaper };
        fill(&server);
        // Another process can take a port between our look and the server's bind.
        let started = (0..5).any(|_| {
            server.port = free_port();
            server.control("start")
        });
        assert!(started, "Postgres did not start:\n{}", server.log());
        Some(server)
    }

    /// The loopback port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// A superuser's URL: no password, no TLS.
    pub fn url(&self) -> String {
        plain_url(self.port)
    }

    /// [`Postgres::url`] with `ctrlrun_schema` set.
    pub fn store_url(&self, schema: &str) -> String {
        format!("{}&ctrlrun_schema={schema}", self.url())
    }

    /// A URL as a managed database gives: TLS, SCRAM, and only `CREATE` on the database.
    pub fn managed_url(&self) -> String {
        let (password, port) = (Self::PASSWORD, self.port);
        format!("postgres://managed:{password}@127.0.0.1:{port}/postgres?sslmode=require")
    }

    /// A superuser's URL through PgBouncer in transaction mode, with four server connections.
    ///
    /// `None` means that PgBouncer is not installed.
    pub fn pooler_url(&self) -> Option<String> {
        self.pooler_port.get_or_init(|| self.start_pooler()).map(plain_url)
    }

    /// Creates an empty schema and returns its name, which does not start with `ctrlrun_`.
    pub fn create_schema(&self) -> String {
        let name = format!("test_{:016x}", rand::random::<u64>());
        self.sql(&format!("CREATE SCHEMA {name}"));
        name
    }

    /// Creates an empty database that the managed role may use too. To reach it, replace
    /// `/postgres?` in a URL with its name.
    pub fn create_database(&self) -> String {
        let name = format!("test_{:016x}", rand::random::<u64>());
        self.sql(&format!("CREATE DATABASE {name}; GRANT CREATE ON DATABASE {name} TO managed"));
        name
    }

    /// Runs a `psql` script as the superuser. Returns its rows, one a line, columns split by `|`.
    pub fn sql(&self, script: &str) -> String {
        self.sql_in("postgres", script)
    }

    /// [`Postgres::sql`] in another database.
    pub fn sql_in(&self, database: &str, script: &str) -> String {
        let mut file = tempfile::NamedTempFile::new().expect("a temporary file");
        file.write_all(script.as_bytes()).expect("the script is written");
        let url = self.url().replace("/postgres?", &format!("/{database}?"));
        let mut psql = Command::new(self.binaries.join("psql"));
        psql.args(["-XqAt", "-v", "ON_ERROR_STOP=1", "-d", &url, "-f"]).arg(file.path());
        run(psql.env("PGCLIENTENCODING", "UTF8")).trim_end().to_owned()
    }

    /// Crashes the server and waits until it has recovered, on the same port.
    pub fn restart(&self) {
        assert!(self.control("restart"), "Postgres did not restart:\n{}", self.log());
    }

    fn initialise(&self) {
        run(unprivileged(&self.binaries.join("initdb"))
            .args(["--no-sync", "--no-locale", "-E", "UTF8", "-U", "postgres", "-A", "trust"])
            .arg(self.folder.join("data")));
        let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]);
        let identity = identity.expect("a certificate");
        self.write("data/server.crt", &identity.cert.pem());
        self.write("data/server.key", &identity.signing_key.serialize_pem());
        self.write("data/pg_hba.conf", ACCESS);
        self.write(
            "data/postgresql.auto.conf",
            "listen_addresses = '127.0.0.1'\nssl = on\nfsync = off\n\
             max_connections = 400\npassword_encryption = 'scram-sha-256'\n",
        );
    }

    fn control(&self, verb: &str) -> bool {
        // A socket's path is short, or the server does not start.
        let sockets = self.folder.to_str().filter(|path| path.len() < 80).unwrap_or_default();
        let options = format!("-p {} -k '{sockets}'", self.port);
        unprivileged(&self.binaries.join("pg_ctl"))
            .args([verb, "-w", "-t", "120", "-m", "immediate", "-o", &options])
            .args(["-D".as_ref(), self.folder.join("data").as_os_str()])
            .args(["-l".as_ref(), self.folder.join("log").as_os_str()])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .status()
            .is_ok_and(|status| status.success())
    }

    fn start_pooler(&self) -> Option<u16> {
        let pgbouncer = find("pgbouncer", "pgbouncer")?;
        let (port, server, folder) = (free_port(), self.port, self.folder.display());
        self.write("users", "\"postgres\" \"\"\n");
        self.write(
            "pgbouncer.ini",
            &format!(
                "[databases]\n* = host=127.0.0.1 port={server}\n[pgbouncer]\n\
                 listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
                 auth_type = trust\nauth_file = {folder}/users\npool_mode = transaction\n\
                 default_pool_size = 4\nmax_client_conn = 400\n\
                 pidfile = {folder}/pgbouncer.pid\nlogfile = {folder}/log\n"
            ),
        );
        run(unprivileged(&pgbouncer).args(["-d", "-q"]).arg(self.folder.join("pgbouncer.ini")));
        let listening = (0..6000).any(|_| {
            std::thread::sleep(Duration::from_millis(10));
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        assert!(listening, "PgBouncer did not start:\n{}", self.log());
        Some(port)
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.folder.join(name);
        fs::write(&path, text).expect("the server's folder is writable");
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).expect("we own the file");
        hand_over(&path);
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.join("log")).unwrap_or_default()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // `wait` closes the reaper's stdin first.
        let _ = self.reaper.wait();
    }
}

fn plain_url(port: u16) -> String {
    format!("postgres://postgres@127.0.0.1:{port}/postgres?sslmode=disable")
}

/// Looks on `PATH` and where Debian installs, or says that tests are skipped for want of it.
pub fn find(program: &str, package: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let found = std::env::split_paths(&path)
        .chain(versions.map(|version| version.path().join("bin")))
        .chain(["/usr/sbin".into()])
        .map(|folder| folder.join(program))
        .find(|candidate| candidate.is_file());
    if found.is_none() {
        let advice = format!("`{program}` was not found; install it: apt-get install {package}");
        assert!(std::env::var("CI").as_deref() != Ok("true"), "{advice}");
        // Not `eprintln!`, whose output the test harness hides for a test that passes.
        let _ = writeln!(std::io::stderr(), "\n*** SKIPPING the tests that need it: {advice}\n");
    }
    found
}

/// Postgres refuses to run as root, so root runs it as `postgres`.
fn owner() -> Option<User> {
    let lookup = || User::from_name("postgres").ok().flatten().expect("a `postgres` user");
    Uid::effective().is_root().then(lookup)
}

fn hand_over(path: &Path) {
    if let Some(user) = owner() {
        chown(path, Some(user.uid.as_raw()), Some(user.gid.as_raw())).expect("root may chown");
    }
}

fn unprivileged(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir("/").stdin(Stdio::null());
    if let Some(user) = owner() {
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
    }
    command
}

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|e| panic!("{command:?}: {e}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// A port below the range that the system hands to clients, so none takes it during a restart.
pub fn free_port() -> u16 {
    std::iter::repeat_with(|| rand::random_range(15_000..32_000))
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .expect("the search never ends")
}
