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
use crate::project::ours;
use crate::walkthroughs::fits;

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
    assert!(fits(&block(&readme, "text"), &Vec::from_iter(printed.lines())), "{printed}");
}

fn block<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let lines = page.lines().skip_while(|line| line.strip_prefix("```") != Some(language));
    lines.skip(1).take_while(|line| *line != "```").collect()
}

#[test]
fn the_readme_shows_what_the_broken_example_gets_and_the_mended_one_passes() {
    // Each run has keys of its own.
    let readme = fs::read_to_string(in_repository("README.md")).unwrap();
    let key = readme.split_once("under the key ").unwrap().1.lines().next().unwrap();
    let readme = readme.replace(key, "…");
    let shown = block(&readme, "console");
    let words = shown[0].strip_prefix("$ ctrlrun ").unwrap().split(' ');
    let output = Command::new(ours()).args(words).current_dir(in_repository("")).output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(fits(&shown[1..], &Vec::from_iter(printed.lines())), "{printed}");
    let mended = verify(&["--gate"]).arg(in_repository("gates/stdlib/mended.yaml")).output();
    assert!(mended.status.success());
}

/// The name that GitHub gives to a heading's link.
fn anchor(heading: &str) -> String {
    let kept = heading.chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
    kept.collect::<String>().trim().to_lowercase().replace(' ', "-")
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let pages = fs::read_dir(in_repository("docs")).unwrap().map(|page| page.unwrap().path());
    for page in pages.chain([in_repository("README.md")]) {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, part) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_part = || {
                let text = fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == part)
            };
            assert!(target.exists() && (part.is_empty() || has_part()), "{page:?}: {link}");
        }
    }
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
