//! `ctrlrun init`.

use std::fs::{self, File};
use std::io::{self, Write};

use super::show;
use crate::failure::{Failure, Outcome};

const POLICY: &str = "ctrlrun.yaml";
const FOLDER: &str = ".ctrlrun";
const GATE: &str = "gate.yaml";
const GATE_SCHEMA: &str = "gate.schema.json";

#[derive(clap::Args)]
pub struct Args {
    /// Write gate.yaml, which describes a service to `verify --gate`, and its JSON Schema
    #[arg(long)]
    gate: bool,
}

pub fn run(args: &Args) -> Outcome {
    if args.gate { write_gate() } else { write_policy() }
}

fn write_gate() -> Outcome {
    let write = |name, text| File::create_new(name).and_then(|mut file| file.write_all(text));
    write(GATE, include_bytes!("gate.yaml")).map_err(|error| unwritten(GATE, &error))?;
    match write(GATE_SCHEMA, include_bytes!("gate.schema.json")) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
            Err(unwritten(GATE_SCHEMA, &error))
        }
        _ => show::say(&[
            format!("wrote {GATE}; {GATE_SCHEMA} beside it gives editors completion"),
            format!("next: describe your service there, then run `ctrlrun verify --gate {GATE}`"),
        ]),
    }
}

fn unwritten(what: &str, error: &io::Error) -> Failure {
    Failure::refused(match error.kind() {
        io::ErrorKind::AlreadyExists => format!("{what} already exists, and was left as it is"),
        _ => format!("cannot write {what}: {error}"),
    })
}

fn write_policy() -> Outcome {
    let written = File::create_new(POLICY)
        .and_then(|mut file| file.write_all(include_bytes!("starter.yaml")))
        .and_then(|()| fs::create_dir_all(FOLDER));
    match written {
        Ok(()) => show::say(&[
            format!(
                "wrote {POLICY}, and {FOLDER}/ for the store; keep that folder out of version control"
            ),
            "next: list your agent's actions in the policy, then run `ctrlrun policy check`"
                .to_owned(),
        ]),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            Err(unwritten(POLICY, &error))
        }
        Err(error) => Err(unwritten(&format!("{POLICY} and {FOLDER}/"), &error)),
    }
}
