//! The store suite on every store, and the chain that a store holds.

use std::process::Command;
use std::sync::Arc;

use ctrlrun_kernel::store::*;
use ctrlrun_kernel::*;
use serde_json::{Value, json};

use super::{Backend, approve, call, gate, options, run, spend};

#[test]
fn sqlite_passes_the_suite() {
    let backend = Backend::sqlite();
    suite::run(|| backend.store());
}

#[test]
fn postgres_passes_the_suite_as_a_managed_database() {
    let Some(Backend::Postgres(server)) = Backend::postgres() else { return };
    let options = options();
    suite::run(|| {
        let schema = format!("Managed_{:x}", rand::random::<u64>());
        server.sql(&format!("CREATE SCHEMA \"{schema}\" AUTHORIZATION managed"));
        options.open(&format!("{}&ctrlrun_schema={schema}", server.managed_url())).unwrap()
    });
}

/// The suite has eight clients, and the pooler four server connections.
#[test]
fn postgres_passes_the_suite_through_a_transaction_pooler() {
    let Some(Backend::Postgres(server)) = Backend::postgres() else { return };
    let Some(pooler) = server.pooler_url() else { return };
    suite::run(|| open(&format!("{pooler}&ctrlrun_schema={}", server.create_schema())).unwrap());
}

#[test]
#[should_panic = "a_write_between_load_and_commit_is_not_lost"]
fn the_suite_fails_a_store_that_reads_outside_its_write() {
    struct Stale(Arc<dyn Store>);
    impl Store for Stale {
        fn transact(&self, wanted: &Wanted, rules: &mut dyn Rules) -> Result<(), StoreError> {
            struct Replay<'a>(Snapshot, &'a mut dyn Rules);
            impl Rules for Replay<'_> {
                fn judge(&mut self, _: Snapshot) -> Changes {
                    self.1.judge(self.0.clone())
                }
                fn seal(&mut self, head: &mut Head, receipts: Vec<Receipt>) -> Vec<ReceiptRow> {
                    self.1.seal(head, receipts)
                }
            }
            // An empty snapshot is as stale as one can be, and needs no luck in a race.
            let stale = Snapshot { effects: Vec::new(), ..self.0.read(wanted)? };
            self.0.transact(wanted, &mut Replay(stale, rules))
        }
        fn read(&self, wanted: &Wanted) -> Result<Snapshot, StoreError> {
            self.0.read(wanted)
        }
        fn scan(
            &self,
            table: Table,
            filter: &Filter,
            visit: &mut dyn FnMut(Row) -> std::ops::ControlFlow<()>,
        ) -> Result<(), StoreError> {
            self.0.scan(table, filter, visit)
        }
    }
    let backend = Backend::sqlite();
    suite::run(|| Arc::new(Stale(backend.store())));
}

/// Leaves receipts of every shape, with arguments that trip careless JSON.
fn write_varied_receipts(url: &str) -> u64 {
    let (gate, _) = gate(open(url).unwrap());
    let mut arguments: Value =
        r#"{"wide": 18446744073709551633, "～": "\u0000\u2028\u007f", "𐍈": []}"#.parse().unwrap();
    arguments["trap"] = json!({"$serde_json::private::Number": "1"});
    arguments["deep"] = (0..150).fold(json!(1), |inner, _| json!([inner]));
    let mut who = Principal::new("bot").with_user("Zoë");
    (who.issuer, who.expires_at) =
        (Some("https://id.example".into()), "2031-01-01T00:00:00.5Z".parse().ok());
    who.claims.insert("roles".into(), json!(["a"]));
    let odd = Call::new("refund", arguments).principal(who).effect_key("clé");

    let Err(Error::ApprovalRequired { id, .. }) = run(&gate, odd.clone()) else {
        panic!("no request")
    };
    block_on(gate.operator().answer(&id, Answer::grant("Ünal").verified(Principal::new("🙏"))))
        .unwrap();
    run(&gate, odd.clone().approval(&id)).unwrap();
    run(&gate, odd.approval(&id)).unwrap_err();
    run(&gate, call("refund", "r").approval(approve(&gate, call("refund", "r")))).unwrap();
    run(&gate, call("unlisted", "u")).unwrap_err();
    run(&gate, spend(10, "s1")).unwrap();
    run(&gate, spend(1, "s2")).unwrap_err();
    gate.call_blocking::<()>(call("pay", "p"), |_| Err("a NUL \0 in an error".into())).unwrap_err();
    let chain = gate.records().check_chain().unwrap();
    assert_eq!((chain.verified, &chain.breaks), (7, &Vec::new()));
    chain.verified
}

fn backends() -> impl Iterator<Item = Backend> {
    [Some(Backend::sqlite()), Backend::postgres()].into_iter().flatten()
}

#[test]
fn receipts_of_every_shape_verify() {
    backends().for_each(|backend| assert!(write_varied_receipts(&backend.url()) > 0));
}

#[test]
#[ignore = "needs the Python package: set CTRLRUN_PEER_PYTHON"]
fn the_python_package_accepts_our_chain() {
    for backend in backends() {
        let url = backend.url();
        let written = write_varied_receipts(&url);
        let mut command = Command::new(ctrlrun_testbed::peer_command());
        let output = command
            .args(["receipts", "--verify-chain", "--json", "--store-url", &url])
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!((&report["ok"], &report["verified"]), (&json!(true), &json!(written)));
    }
}

#[test]
fn the_chain_walk_agrees_with_the_python_package_on_every_sample_store() {
    let manifest =
        std::fs::read_to_string(ctrlrun_testbed::fixture("stores/manifest.json")).unwrap();
    let (manifest, folder) = (manifest.parse::<Value>().unwrap(), tempfile::tempdir().unwrap());
    let samples = manifest.as_array().or(manifest["stores"].as_array()).unwrap();
    for sample in samples.iter().filter(|sample| sample["format"] == "sqlite") {
        let file = sample["file"].as_str().unwrap();
        let path = ctrlrun_testbed::unpack(&format!("stores/{file}"), folder.path());
        let store = Options::new().access(Access::ReadOnly).open_file(path).unwrap();
        let report = Records::new(store).check_chain().unwrap();
        assert_eq!(json!(!report.is_whole()), sample["peer_detects"], "{file}: {report:?}");
        if sample["peer_detects"] == true && sample["break"].is_object() {
            let named = |it: &Break| {
                it.kind.as_str() == sample["break"]["name"]
                    && json!(it.seq) == sample["break"]["seq"]
            };
            assert!(report.breaks.iter().any(named), "{file}: {report:?}");
        }
    }
}
