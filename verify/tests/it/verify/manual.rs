//! The manual and the protocol's promises, held to the product.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;

use ctrlrun_model::internal::protocol::{Request, parse_reply};
use ctrlrun_model::internal::{Check, Rule};
use ctrlrun_reports::CatalogueId;
use ctrlrun_testbed::{fixture, peer_python};
use serde_json::Value;

use super::{faulty, in_repository, keeps, verify};

const GENERATED: &str = "<!-- The rest is generated from the catalogue. -->\n";

#[test]
fn the_guarantees_page_is_in_step_with_the_catalogue() {
    let path = in_repository("docs/guarantees.md");
    let page = fs::read_to_string(&path).unwrap();
    let mut wanted = format!("{}{GENERATED}", page.split_once(GENERATED).unwrap().0);
    for &id in CatalogueId::ALL {
        let it = id.guarantee();
        write!(wanted, "\n## {id} {}\n\n{}\n\n- Needs: {}\n", it.title, it.statement, it.needs)
            .unwrap();
        it.limits.iter().for_each(|limit| writeln!(wanted, "- Limit: {limit}").unwrap());
        writeln!(wanted, "- OWASP: {}\n\n| Scenario | Claim |\n|---|---|", it.owasp.join(", "))
            .unwrap();
        for (_, name, claim) in ctrlrun_scenarios::every_scenario().filter(|it| it.0 == id) {
            writeln!(wanted, "| `{name}` | {claim} |").unwrap();
        }
        for check in Check::ALL.iter().filter(|check| check.guarantee == id) {
            writeln!(wanted, "| `{}` | {} |", check.id, check.claim).unwrap();
        }
        for rule in Rule::ALL.iter().filter(|rule| rule.guarantee() == id) {
            writeln!(wanted, "| `{}` | {} |", rule.id(), rule.claim()).unwrap();
        }
    }
    assert_in_step(&path, &page, &wanted);
}

#[test]
fn the_gates_page_is_in_step_with_the_catalogue() {
    const START: &str = "<!-- The table is generated from the catalogue. -->\n";
    let path = in_repository("docs/gates.md");
    let page = fs::read_to_string(&path).unwrap();
    let (before, after) = (page.split_once(START).unwrap().0, page.find("<!-- End of").unwrap());
    let rows = ctrlrun_scenarios::gate::ATTACKS
        .iter()
        .map(|it| format!("| `{}` | {} |\n", it.id, it.claim));
    let table = format!("\n| Scenario | Claim |\n|---|---|\n{}\n", rows.collect::<String>());
    assert_in_step(&path, &page, &format!("{before}{START}{table}{}", &page[after..]));
}

fn assert_in_step(path: &Path, page: &str, wanted: &str) {
    if std::env::var_os("CTRLRUN_BLESS").is_some() {
        return fs::write(path, wanted).unwrap();
    }
    assert!(page == wanted, "renew it with `CTRLRUN_BLESS=1 cargo test manual`");
}

#[test]
fn the_readme_shows_what_its_first_command_prints() {
    let readme = fs::read_to_string(in_repository("README.md")).unwrap();
    let command = readme
        .lines()
        .find_map(|line| line.strip_prefix("cargo run --release -- verify "))
        .unwrap();
    let output = verify(&command.split_whitespace().collect::<Vec<_>>()).output();
    let printed = String::from_utf8(output.stdout).unwrap();
    let shown = readme.split("```text\n").nth(1).unwrap().split("```").next().unwrap();
    for line in shown.lines().filter(|line| *line != "...") {
        assert!(printed.lines().any(|it| it == line), "not printed: {line}\n{printed}");
    }
}

#[test]
fn the_readme_shows_what_the_broken_example_gets_and_the_mended_one_passes() {
    let readme = fs::read_to_string(in_repository("README.md")).unwrap();
    let graded = |name| verify(&["--gate"]).arg(in_repository("gates/stdlib").join(name)).output();
    assert!(
        readme.contains(&fs::read_to_string(in_repository("gates/stdlib/broken.yaml")).unwrap())
    );
    // Each run has keys of its own, and the steps' numbers depend on the version of SQLite.
    let without_keys = |line: &str| {
        let words = line.split(|c: char| !c.is_alphabetic()).filter(|it| !it.is_empty());
        words
            .filter(|it| it.len() != 12 || it.contains(['a', 'e', 'i', 'o', 'u']))
            .collect::<Vec<_>>()
            .join(" ")
    };
    let printed = String::from_utf8(graded("broken.yaml").stdout).unwrap();
    let shown = readme.split("```text\n").nth(2).unwrap().split("```").next().unwrap();
    for line in shown.lines().filter(|line| *line != "...").map(without_keys) {
        assert!(
            printed.lines().any(|it| without_keys(it) == line),
            "not printed: {line}\n{printed}"
        );
    }
    assert!(graded("mended.yaml").status.success());
}

#[test]
fn the_readme_links_every_page() {
    let readme = fs::read_to_string(in_repository("README.md")).unwrap();
    for page in fs::read_dir(in_repository("docs")).unwrap() {
        let name = page.unwrap().file_name().into_string().unwrap();
        assert!(!name.ends_with(".md") || readme.contains(&format!("(docs/{name})")), "{name}");
    }
}

#[test]
fn the_transcript_of_release_0_1_still_means_the_same() {
    for line in fs::read_to_string(fixture("compat/0.1/protocol.jsonl")).unwrap().lines() {
        let old: Value = serde_json::from_str(line).unwrap();
        if old.get("op").is_some() {
            let request: Request = serde_json::from_str(line).unwrap();
            assert!(keeps(&serde_json::to_value(request).unwrap(), &old), "{line}");
        } else {
            let (id, reply) = parse_reply(line.as_bytes()).unwrap();
            assert_eq!((old["id"].as_u64(), old.get("ok").is_some()), (Some(id), reply.is_ok()));
        }
    }
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON, with jsonschema"]
fn a_run_keeps_to_the_json_schema() {
    let recording = format!("tee asked.$$ | {} | tee answered.$$", faulty("private-format"));
    let only = "G5/reconciled,G9/revoked,G14/outside,G20/token-id,G21/approved";
    let mut run = verify(&["--example", "--only", only, "--driver", &recording]);
    run.report().assert_exit(0);
    let ours =
        format!("tee asked.$$ | '{}' driver | tee answered.$$", env!("CARGO_BIN_EXE_ctrlrun"));
    let only = "G26/relay,G27/tool,G30/held,G32/above";
    let mut further = verify(&["--example", "--only", only, "--driver", &ours]);
    further.report().assert_exit(0);
    let check = "
import glob, json, sys, jsonschema
schema = jsonschema.Draft202012Validator(json.load(open(sys.argv[1])))
lines = [line for name in [*glob.glob('a*.*'), *glob.glob(sys.argv[3] + '/a*.*'), sys.argv[2]] for line in open(name) if line[-1] == '\\n']
for line in lines:
    schema.validate(json.loads(line))
assert len(lines) > 100 and not schema.is_valid({'id': 1, 'op': 'call', 'with': {}})
";
    let mut python = Command::new(peer_python());
    python.args(["-c", check]).arg(in_repository("drivers/protocol.schema.json"));
    let output = python
        .arg(fixture("compat/0.1/protocol.jsonl"))
        .arg(further.folder.path())
        .current_dir(&run.folder)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
