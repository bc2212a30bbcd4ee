//! `ctrlrun explain`.

use std::process::ExitCode;

use ctrlrun_model::internal::Check;
use ctrlrun_reports::{GuaranteeId, explanation};

use crate::console;
use crate::failure::Outcome;

#[derive(clap::Args)]
pub struct Args {
    /// G1 to G24; with none, all are listed
    guarantee: Option<GuaranteeId>,
}

pub fn run(args: Args) -> Outcome {
    console::print(match args.guarantee {
        None => GuaranteeId::ALL.map(|id| format!("{id:<4} {}\n", id.guarantee().title)).concat(),
        Some(id) => {
            let scenarios = ctrlrun_scenarios::catalogue().filter(|it| it.guarantee == id);
            let checks =
                Check::ALL.iter().filter(|it| it.guarantee == id).map(|it| (it.id, it.claim));
            explanation(
                id,
                &scenarios.map(|it| (it.id, it.claim)).chain(checks).collect::<Vec<_>>(),
            )
        }
    })?;
    Ok(ExitCode::SUCCESS)
}
