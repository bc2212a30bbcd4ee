//! `ctrlrun man`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::CommandFactory;

use crate::Cli;
use crate::failure::{Failure, Outcome};

#[derive(clap::Args)]
pub struct Args {
    /// Write ctrlrun.1 and a page for each command into this folder
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
}

pub fn run(args: Args) -> Outcome {
    match args.dir {
        None => clap_mangen::Man::new(Cli::command()).render(&mut std::io::stdout())?,
        Some(dir) => std::fs::create_dir_all(&dir)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &dir))
            .map_err(|error| Failure::unwritable(&dir, &error))?,
    }
    Ok(ExitCode::SUCCESS)
}
