//! `ctrlrun explain`.

use std::process::ExitCode;

use ctrlrun_model::internal::Check;
use ctrlrun_reports::{GuaranteeId, explanation, wrap};
use ctrlrun_scenarios::gate::ATTACKS;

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
            let own: Vec<_> = scenarios.map(|it| (it.id, it.claim)).chain(checks).collect();
            let of_gates = ATTACKS.iter().filter(|it| it.guarantee == id);
            let of_gates: String =
                of_gates.map(|it| format!("  {}\n{}", it.id, wrap("      ", it.claim))).collect();
            let heading = if of_gates.is_empty() { "" } else { "\nScenarios with --gate\n" };
            explanation(id, &own) + heading + &of_gates
        }
    })?;
    Ok(ExitCode::SUCCESS)
}
