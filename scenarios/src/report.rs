//! From what a run found to its report.

use ctrlrun_harness::internal::StoreFeature;
use ctrlrun_kernel::internal::yaml::Source;
use ctrlrun_kernel::{Digest, Policy};
use ctrlrun_model::internal::protocol::{Capability, Hello};
use ctrlrun_reports::CatalogueId::{G8, G9, G22, G24, G25, G26, G27, G28, G29, G30};
use ctrlrun_reports::internal::NO_FORCED_RACE;
use ctrlrun_reports::{
    AuthorityInfo, Catalogue, CatalogueId, CatalogueRow, Further, PolicyInfo, ScenarioResult,
    Subject, VerifyReport,
};
use jiff::Timestamp;

use crate::Graded;
use crate::check_results::{self, CheckResult};
use crate::explore::Explored;
use crate::guarantees::suites;
use crate::job::{Job, Played, redact};
use crate::options::{Deployment, Options};
use crate::runner::Findings;
use crate::scenario::Suite;
use crate::solved_policy::Documents;

pub fn assemble(
    documents: &Documents,
    options: &Options,
    started_at: Timestamp,
    findings: Findings,
) -> Graded {
    let Findings { hello, played, backend, explored } = findings;
    let mut results: Vec<_> = played.iter().map(|it| it.result(options, &*backend)).collect();
    let mut checks = check_results::judge_all(&played, options, &*backend);
    let Explored { exploration, rows: mut explored } = explored;
    explored.iter_mut().for_each(|(_, result)| redact(result, |text| backend.redact(text)));
    let named = (results.iter_mut())
        .chain(checks.iter_mut().map(|it| &mut it.result))
        .chain(explored.iter_mut().map(|(_, result)| result));
    let problems = options.known_failures.apply(&mut named.collect::<Vec<_>>());
    let mut jobs = played.iter().zip(results).peekable();
    let mut of_suite = |suite: &Suite| {
        let is_its = |job| matches!(job, Job::Scenario(own, _) if own.guarantee == suite.guarantee);
        row(suite, std::iter::from_fn(|| jobs.next_if(|it| is_its(it.0.job))), &checks, &explored)
    };
    let (mut guarantees, mut further) = (Vec::new(), Further::new(options.rows()));
    further.guarantees.clear();
    for row in suites(further.catalogue).iter().map(&mut of_suite) {
        match row.try_into() {
            Ok(row) => guarantees.push(row),
            Err(row) => further.guarantees.push(row),
        }
    }
    further.ungraded = ungraded(&documents.policy, hello.as_ref(), further.catalogue);
    let Documents { policy, source, authority } = documents;
    let authority_source = authority.as_ref().unwrap_or(source);
    let report = VerifyReport {
        started_at,
        finished_at: Timestamp::now(),
        subject: match (&options.deployment, hello) {
            (Deployment::Reference(_), _) => Subject::ReferenceKernel,
            (_, Some(hello)) => Subject::Deployment { name: hello.name, version: hello.version },
            (_, None) => {
                Subject::Deployment { name: "a driver".into(), version: "(no handshake)".into() }
            }
        },
        policy: PolicyInfo {
            path: source.name().into(),
            sha256: sha256(source),
            schema: policy.schema().to_string(),
            mode: policy.mode().as_str().into(),
            actions: policy.entries().len(),
        },
        authority: policy.authority().map(|authority| AuthorityInfo {
            path: authority_source.name().into(),
            sha256: sha256(authority_source),
            grants: authority.grants().len(),
            max_delegation_depth: authority.max_depth() as u64,
        }),
        store: backend.capability().to_string(),
        partial: options.is_partial(),
        guarantees,
        scripts: jobs.map(|(_, result)| result).collect(),
        problems,
    };
    Graded { report, further, exploration }
}

/// What the policy or the deployment has that only a later catalogue covers.
fn ungraded(policy: &Policy, hello: Option<&Hello>, catalogue: Catalogue) -> Vec<&'static str> {
    let declares = |it| hello.is_some_and(|hello| hello.capabilities.contains(&it));
    let mut grants = policy.authority().into_iter().flat_map(|it| it.grants());
    let features = [
        (G25, "hops", grants.any(|it| it.grant.delegable)),
        (G27, "pins", policy.entries().iter().any(|it| it.pin.is_some())),
        (G28, "anchors", declares(Capability::Anchors)),
        (G29, "prunes", declares(Capability::Prunes)),
        (G30, "holds", declares(Capability::Holds)),
    ];
    let ungraded = features.into_iter().filter(|(id, _, has)| *has && !catalogue.has(*id));
    ungraded.map(|(_, name, _)| name).collect()
}

pub fn sha256(source: &Source) -> String {
    hex::encode(Digest::of(source.contents().as_bytes()).as_bytes())
}

fn row<'a>(
    suite: &Suite,
    jobs: impl Iterator<Item = (&'a Played<'a>, ScenarioResult)>,
    checks: &[CheckResult],
    explored: &[(CatalogueId, ScenarioResult)],
) -> CatalogueRow {
    let (played, mut results): (Vec<_>, Vec<_>) = jobs.unzip();
    note_unforced_races(&played, &mut results);
    let own = checks.iter().filter(|it| it.has_row && it.check.guarantee == suite.guarantee);
    results.extend(own.map(|it| it.result.clone()));
    results.extend(explored.iter().filter(|it| it.0 == suite.guarantee).map(|it| it.1.clone()));
    let mut row = CatalogueRow::new(suite.guarantee, results);
    let is_about_an_action = suite.guarantee < G28;
    let inputs = played
        .iter()
        .filter(|_| is_about_an_action)
        .flat_map(|it| &it.inputs)
        .filter(|it| it.on_example.is_none());
    if let Some(case) = inputs.flat_map(|it| it.case.clone()).next() {
        row.action = Some(case.proposal.name);
        row.arguments = Some(case.proposal.arguments.into());
        row.effect_key = case.effect_key;
        row.grant_id =
            case.grant_id.filter(|_| [G8, G9, G22, G24, G25, G26].contains(&suite.guarantee));
    }
    row
}

/// A guarantee about races that was graded without forcing one has to say so.
fn note_unforced_races(played: &[&Played], results: &mut [ScenarioResult]) {
    let is_graded = results.iter().any(|it| it.status.is_graded());
    let scenarios = played.iter().filter_map(|it| it.job.scenario()).zip(results);
    let races: Vec<_> =
        scenarios.filter(|(it, _)| it.feature == Some(StoreFeature::ForcedRace)).collect();
    if is_graded && races.iter().all(|(_, result)| !result.status.is_graded()) {
        races.into_iter().for_each(|(_, result)| result.notes.push(NO_FORCED_RACE.into()));
    }
}
