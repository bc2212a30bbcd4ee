//! A server from the local binaries, which lives no longer than the run.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use nix::sys::signal::Signal;
use nix::unistd::{Uid, User};

use crate::cleanup::{ScratchFolder, Watchdog};
use crate::error::{Error, Result};
use crate::port::Port;
use crate::process::Process;

const TIME_TO_START: Duration = Duration::from_secs(60);
const TIME_TO_STOP: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_millis(2);
/// Where packages put Postgres's server programs, off the `PATH`: a folder for each version.
const VERSIONED: [&str; 3] = ["/usr/lib/postgresql", "/opt/homebrew/opt", "/usr/local/opt"];

pub struct Throwaway {
    pub port: Port,
    /// In the order in which they have to go.
    _watchdog: Watchdog,
    process: Process,
    _folder: (ScratchFolder, Watchdog),
}

impl Throwaway {
    pub fn postgres(interrupted: &AtomicBool, answers: impl Fn(u16) -> bool) -> Result<Self> {
        // Postgres refuses to run as root, and another user cannot reach all that root can.
        let is_root = Uid::effective().is_root();
        let mut users = ["postgres", "nobody"].into_iter().filter(|_| is_root);
        let owner = users.find_map(|name| User::from_name(name).ok().flatten());
        let is_usable = |path: &PathBuf| !is_root || is_open_to_all(path);
        let initdb = (candidates(&["initdb"]).find(is_usable))
            .ok_or_else(|| missing("Postgres", "postgresql", "postgresql"))?;
        let parent = Some(env::temp_dir()).filter(is_usable).unwrap_or("/tmp".into());
        let folder = ScratchFolder::new("ctrlrun-postgres-", &parent)?;
        let command = |program: &Path| {
            let mut command = Command::new(program);
            if let Some(user) = &owner {
                command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
            }
            command.current_dir("/").arg("-D").arg(folder.path().join("data"));
            command
        };
        if let Some(user) = &owner {
            std::os::unix::fs::chown(folder.path(), Some(user.uid.as_raw()), None)?;
        }
        let mut init = command(&initdb);
        init.args(["--no-sync", "--no-locale", "-E", "UTF8", "-U", "postgres", "-A", "trust"]);
        let mut server = command(&initdb.canonicalize()?.with_file_name("postgres"));
        let guarded = watched(folder)?;
        let (mut init, _, _output) = spawn(&mut init)?;
        while !init.has_ended() {
            wait(interrupted)?;
        }
        if !init.has_succeeded() {
            return Err(Error::Failed(format!("initdb failed:\n{}", init.last_lines().join("\n"))));
        }
        for setting in [
            "listen_addresses=127.0.0.1",
            "unix_socket_directories=",
            "fsync=off",
            "max_connections=300",
            // It then leaves nothing outside its folder, however it ends.
            "dynamic_shared_memory_type=mmap",
        ] {
            server.args(["-c", setting]);
        }
        Self::start(server, "-p", guarded, interrupted, answers)
    }

    pub fn redis(interrupted: &AtomicBool, answers: impl Fn(u16) -> bool) -> Result<Self> {
        let program = (candidates(&["valkey-server", "redis-server"]).next())
            .ok_or_else(|| missing("Valkey or Redis", "redis-server", "valkey"))?;
        let folder = ScratchFolder::new("ctrlrun-redis-", &env::temp_dir())?;
        let mut server = Command::new(program);
        server.args(["--bind", "127.0.0.1", "--save", "", "--logfile", "/dev/stderr"]);
        server.arg("--dir").arg(folder.path());
        Self::start(server, "--port", watched(folder)?, interrupted, answers)
    }

    pub fn is_working(&self) -> bool {
        self.process.is_working()
    }

    fn start(
        mut server: Command,
        port_flag: &str,
        folder: (ScratchFolder, Watchdog),
        interrupted: &AtomicBool,
        answers: impl Fn(u16) -> bool,
    ) -> Result<Self> {
        let (port, began) = (Port::reserve()?, Instant::now());
        let (process, ..) = spawn(server.args([port_flag, &port.number.to_string()]))?;
        let _watchdog = Watchdog::of_group(process.id(), Signal::SIGQUIT)?;
        let mut started = Self { port, _watchdog, process, _folder: folder };
        while !answers(started.port.number) {
            wait(interrupted)?;
            if started.process.has_ended() || began.elapsed() > TIME_TO_START {
                let (name, log) = (server.get_program().display(), started.process.last_lines());
                return Err(Error::Failed(format!("{name} did not start:\n{}", log.join("\n"))));
            }
        }
        Ok(started)
    }
}

impl Drop for Throwaway {
    /// Postgres then gives back its shared memory, which it cannot after SIGKILL.
    fn drop(&mut self) {
        let began = Instant::now();
        if !self.process.has_ended() {
            self.process.signal(Signal::SIGQUIT);
        }
        while !self.process.has_ended() && began.elapsed() < TIME_TO_STOP {
            thread::sleep(POLL);
        }
    }
}

fn watched(folder: ScratchFolder) -> Result<(ScratchFolder, Watchdog)> {
    let watchdog = Watchdog::of_folder(folder.path())?;
    Ok((folder, watchdog))
}

fn spawn(
    command: &mut Command,
) -> Result<(Process, std::process::ChildStdin, std::process::ChildStdout)> {
    let name = command.get_program().display().to_string();
    Process::spawn(command).map_err(|why| Error::Failed(format!("cannot run {name}: {why}")))
}

fn wait(interrupted: &AtomicBool) -> Result {
    thread::sleep(POLL);
    if interrupted.load(Ordering::Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
}

fn is_open_to_all(path: &Path) -> bool {
    let is_open = |it: &Path| fs::metadata(it).is_ok_and(|it| it.permissions().mode() & 1 == 1);
    path.canonicalize().is_ok_and(|path| path.ancestors().all(is_open))
}

fn candidates(programs: &[&str]) -> impl Iterator<Item = PathBuf> {
    let versions = VERSIONED.iter().flat_map(fs::read_dir).flatten().flatten();
    let mut versions: Vec<_> = versions.map(|version| version.path().join("bin")).collect();
    versions.sort();
    let path = env::var_os("PATH").unwrap_or_default();
    let folders: Vec<_> = env::split_paths(&path).chain(versions.into_iter().rev()).collect();
    folders
        .into_iter()
        .flat_map(|it| programs.iter().map(move |name| it.join(name)))
        .filter(|it| it.is_file())
}

fn missing(server: &str, debian: &str, brew: &str) -> Error {
    Error::Failed(format!(
        "the gate's store needs {server}, which is not installed\n  help: install it with \
         `apt-get install {debian}` or `brew install {brew}`, or give a server with --store-url"
    ))
}
