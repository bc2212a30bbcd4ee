//! `command:CMD`: a process that gets one JSON line for each question, and answers with one.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use ctrlrun_harness::internal::kill_tree;
use ctrlrun_harness::internal::lock;
use ctrlrun_kernel::BoxError;
use ctrlrun_kernel::retention::{Anchor, AnchorKind, AnchorProvider};
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{AnchorJson, LONGEST_LINE, Patience, instant};

/// How long it has to finish its own work, once its input has ended.
const TIME_TO_EXIT: Duration = Duration::from_secs(2);

pub struct AnchorCommand {
    command: String,
    patience: Patience,
    running: Mutex<Option<Running>>,
}

struct Running {
    child: Child,
    questions: Option<ChildStdin>,
    answers: Receiver<io::Result<String>>,
}

impl Running {
    fn start(command: &str) -> io::Result<Self> {
        let mut shell = Command::new("/bin/sh");
        let mut child =
            shell.args(["-c", command]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (questions, output) = (child.stdin.take(), child.stdout.take());
        let (answer, answers) = mpsc::sync_channel(0);
        let running = Self { child, questions, answers };
        let mut output = BufReader::new(output.ok_or(io::ErrorKind::BrokenPipe)?);
        thread::Builder::new().spawn(move || {
            loop {
                let mut line = String::new();
                let read = output.by_ref().take(LONGEST_LINE).read_line(&mut line);
                let is_blank = read.is_ok() && line.trim().is_empty();
                if matches!(read, Ok(0)) || !is_blank && answer.send(read.map(|_| line)).is_err() {
                    break;
                }
            }
        })?;
        Ok(running)
    }

    fn ask(&mut self, question: &Value, patience: Duration) -> Result<String, BoxError> {
        // One that has gone shows in its silence.
        let _ = self.questions.as_mut().map(|it| it.write_all(format!("{question}\n").as_bytes()));
        match self.answers.recv_timeout(patience) {
            Ok(line) => Ok(line?),
            Err(RecvTimeoutError::Timeout) => {
                kill_tree(self.child.id());
                Err(format!("no answer within {patience:?}").into())
            }
            Err(RecvTimeoutError::Disconnected) => {
                Err("it ended without an answer; it has to answer every line until its input ends"
                    .into())
            }
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.questions = None;
        let _ = self.answers.recv_timeout(TIME_TO_EXIT);
        kill_tree(self.child.id());
        let _ = self.child.wait();
    }
}

impl AnchorCommand {
    pub fn new(command: String, patience: Patience) -> Self {
        Self { command, patience, running: Mutex::default() }
    }

    fn ask<T: DeserializeOwned>(&self, question: &Value) -> Result<T, BoxError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "snake_case")]
        enum Answer<T> {
            Ok(T),
            Error(String),
        }
        let is_checkpoint = question["kind"] == AnchorKind::Checkpoint.as_str();
        let patience =
            if is_checkpoint { self.patience.for_a_checkpoint } else { self.patience.usual };
        let exchange = || {
            let mut slot = lock(&self.running);
            // It is put back only with its answer read, or the next question would get that one.
            let mut running = slot.take().map_or_else(|| Running::start(&self.command), Ok)?;
            let line = running.ask(question, patience)?;
            *slot = Some(running);
            match serde_json::from_str(&line)
                .map_err(|why| format!("its answer does not fit: {why}"))?
            {
                Answer::Ok(answer) => Ok(answer),
                Answer::Error(why) => Err(BoxError::from(why)),
            }
        };
        exchange().map_err(|why| format!("the command was asked {}: {why}", question["op"]).into())
    }
}

impl AnchorProvider for AnchorCommand {
    fn make(
        &self,
        seq: i64,
        hash: &str,
        kind: AnchorKind,
    ) -> Result<(String, Timestamp), BoxError> {
        #[derive(Deserialize)]
        struct Made {
            token: String,
            at: String,
        }
        let question = json!({"op": "make", "seq": seq, "hash": hash, "kind": kind.as_str()});
        let Made { token, at } = self.ask(&question)?;
        Ok((token, instant(&at)?))
    }

    fn check(&self, seq: i64, hash: &str, token: &str) -> Result<bool, BoxError> {
        self.ask(&json!({"op": "check", "seq": seq, "hash": hash, "token": token}))
    }

    fn since(&self, seq: i64) -> Result<Vec<Anchor>, BoxError> {
        let listed: Vec<AnchorJson> = self.ask(&json!({"op": "since", "seq": seq}))?;
        listed.into_iter().map(Anchor::try_from).collect()
    }

    fn latest(&self) -> Result<Option<(i64, String)>, BoxError> {
        #[derive(Deserialize)]
        struct Latest {
            seq: i64,
            token: String,
        }
        let latest: Option<Latest> = self.ask(&json!({"op": "latest"}))?;
        Ok(latest.map(|it| (it.seq, it.token)))
    }
}
