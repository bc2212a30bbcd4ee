//! `ctrlrun init`.

use std::fs::{self, File};
use std::io::{self, Write};

use super::show;
use crate::failure::{Failure, Outcome};

const POLICY: &str = "ctrlrun.yaml";
const FOLDER: &str = ".ctrlrun";

pub fn run() -> Outcome {
    let written = File::create_new(POLICY)
        .and_then(|mut file| file.write_all(include_bytes!("starter.yaml")))
        .and_then(|()| fs::create_dir_all(FOLDER));
    match written {
        Ok(()) => show::say(&[
            format!(
                "wrote {POLICY}, and {FOLDER}/ for the store; keep that folder out of version control"
            ),
            "next: list your agent's actions in the policy, then run `ctrlrun verify`".to_owned(),
        ]),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            Err(Failure::refused(format!("{POLICY} already exists, and was left as it is")))
        }
        Err(error) => {
            Err(Failure::refused(format!("cannot write {POLICY} and {FOLDER}/: {error}")))
        }
    }
}
