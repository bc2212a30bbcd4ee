//! From what a run found to its report.

use ctrlrun_kernel::Digest;
use ctrlrun_kernel::internal::yaml::Source;
use ctrlrun_reports::GuaranteeId::{G8, G9, G22, G24};
use ctrlrun_reports::{AuthorityInfo, GuaranteeRow, PolicyInfo, Subject, VerifyReport};
use jiff::Timestamp;

use crate::guarantees::SUITES;
use crate::options::{Deployment, Options};
use crate::runner::{Findings, Played};
use crate::scenario::Suite;
use crate::stage::Documents;

pub fn assemble(
    documents: &Documents,
    options: &Options,
    started_at: Timestamp,
    findings: Findings,
) -> VerifyReport {
    let Findings { hello, mut played } = findings;
    let problems = options
        .known_failures
        .apply(&mut played.iter_mut().map(|it| &mut it.result).collect::<Vec<_>>());
    let mut played = played.into_iter();
    let guarantees = SUITES
        .iter()
        .map(|suite| row(suite, played.by_ref().take(suite.scenarios.len())))
        .collect();
    let Documents { policy, source, authority } = documents;
    let authority_source = authority.as_ref().unwrap_or(source);
    VerifyReport {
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
        store: if options.postgres.is_some() { "postgres" } else { "sqlite" }.into(),
        partial: options.is_partial(),
        guarantees,
        scripts: played.map(|it| it.result).collect(),
        problems,
    }
}

fn sha256(source: &Source) -> String {
    hex::encode(Digest::of(source.contents().as_bytes()).as_bytes())
}

fn row(suite: &Suite, played: impl Iterator<Item = Played>) -> GuaranteeRow {
    let (scenarios, cases): (Vec<_>, Vec<_>) = played.map(|it| (it.result, it.case)).unzip();
    let mut row = GuaranteeRow::new(suite.guarantee, scenarios);
    if let Some(case) = cases.into_iter().flatten().next() {
        row.action = Some(case.proposal.name);
        row.arguments = Some(case.proposal.arguments.into());
        row.effect_key = case.effect_key;
        row.grant_id = case.grant_id.filter(|_| [G8, G9, G22, G24].contains(&suite.guarantee));
    }
    row
}
