//! The solver finds at least what is known to be there in real policies.

use std::fs;

use ctrlrun_kernel::{Policy, Principal};
use serde_json::Value;

use crate::solver::{Proposal, Solver};

#[test]
#[ignore = "needs the policy corpus, in CTRLRUN_CORPUS"]
fn every_witness_has_a_case_like_it() {
    let corpus = ctrlrun_testbed::corpus();
    let read = |name| fs::read_to_string(corpus.join(name)).unwrap().parse::<Value>().unwrap();
    let (expected, witnesses) = (read("expected.json"), read("witnesses.json"));
    let mut checked = 0;
    for (file, facts) in expected.as_object().unwrap() {
        let mut policy = Policy::from_path(corpus.join(file)).unwrap();
        if let Some(authority) = facts["authority"].as_str() {
            policy = policy.with_authority_path(corpus.join(authority)).unwrap();
        }
        let solver = Solver::new(&policy, policy.environment());
        assert!(facts["peer"]["G7"] != "pass" || !solver.cases().is_empty(), "{file}");

        for (guarantee, witness) in witnesses[file].as_object().into_iter().flatten() {
            let text = |key: &str| witness[key].as_str().map(String::from);
            let mut principal = Principal::new(text("agent").unwrap());
            principal.user = text("user");
            let arguments = witness["arguments"].as_object().unwrap().clone();
            let (name, task) = (text("action").unwrap(), text("task"));
            let call = Proposal { name, principal, arguments, task, resource: None };
            let found = solver.cases().iter().any(|case| {
                case.proposal.name == call.name
                    && solver.evaluate(&call, case.now).is_ok_and(|known| {
                        (&known.reason, &known.grant_id) == (&case.reason, &case.grant_id)
                    })
            });
            assert!(found, "{file} {guarantee}: {witness}");
            checked += 1;
        }
    }
    assert!(checked > 0);
}
