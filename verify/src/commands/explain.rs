//! `ctrlrun explain`.

use std::process::ExitCode;

use ctrlrun_model::internal::Check;
use ctrlrun_reports::internal::explanation_of;
use ctrlrun_reports::{CatalogueId, IdError, wrap};
use ctrlrun_scenarios::gate::ATTACKS;

use crate::console;
use crate::failure::Outcome;

#[derive(clap::Args)]
pub struct Args {
    /// G1 to G32, or a scenario's id, which stands for its guarantee; with none, all are listed
    #[arg(value_parser = guarantee_of)]
    guarantee: Option<CatalogueId>,
}

fn guarantee_of(id: &str) -> Result<CatalogueId, IdError> {
    id.split_once('/').map_or(id, |(guarantee, _)| guarantee).parse()
}

pub fn run(args: Args) -> Outcome {
    console::print(match args.guarantee {
        None => CatalogueId::ALL
            .iter()
            .map(|id| format!("{id:<4} {}\n", id.guarantee().title))
            .collect(),
        Some(id) => {
            let scenarios = ctrlrun_scenarios::every_scenario().filter(|it| it.0 == id);
            let checks =
                Check::ALL.iter().filter(|it| it.guarantee == id).map(|it| (it.id, it.claim));
            let own: Vec<_> = scenarios.map(|(_, id, claim)| (id, claim)).chain(checks).collect();
            let of_gates = ATTACKS.iter().filter(|it| it.guarantee == id);
            let of_gates: String =
                of_gates.map(|it| format!("  {}\n{}", it.id, wrap("      ", it.claim))).collect();
            let heading = if of_gates.is_empty() { "" } else { "\nScenarios with --gate\n" };
            explanation_of(id, &own) + heading + &of_gates
        }
    })?;
    Ok(ExitCode::SUCCESS)
}
