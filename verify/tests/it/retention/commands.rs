use serde_json::json;

use super::*;

#[test]
fn a_store_is_anchored_held_released_and_pruned() {
    for project in projects() {
        pay_long_ago(&project, 3);
        let anchor = project.json(&format!("anchor {FILE}")).remove(0);
        assert_eq!((&anchor["seq"], &anchor["kind"]), (&json!(3), &json!("interval")));
        project.fails(&format!("anchor {FILE}"), 1, "nothing new");

        project.ok("hold place --id case-7 --from-seq 2 --reason \u{1b}[2Jlawsuit --by bob");
        project.fails(&prune(3, FILE), 1, "case-7");
        assert!(!project.ok("hold list").contains('\u{1b}'));
        project.ok("hold release --id case-7 --by bob");
        assert_eq!(project.json("hold list")[0][0]["released_by"], "bob");

        let pruned = project.json(&prune(3, FILE)).remove(0);
        assert_eq!([&pruned["receipts_deleted"], &pruned["ledger_rows_deleted"]], [3, 3]);
        assert_eq!(pruned["checkpoint"]["hash"], anchor["hash"]);
        let receipts = project.json("receipts");
        let stages = receipts.iter().map(|it| it["arguments"]["stage"].as_str().unwrap());
        assert_eq!(Vec::from_iter(stages), ["proposed", "refused", "proposed", "completed"]);
        assert_eq!(receipts[3]["arguments"]["older_than"], "90d");
        assert_eq!(check(&project, FILE)["superseded"], 2);
        project.ok("receipts --verify-chain");
    }
}

#[test]
fn what_cannot_be_meant_is_refused_before_anything_is_written() {
    let project = Project::new();
    pay_long_ago(&project, 3);
    let hold = "hold place --id a --reason r --by ann";
    for (words, code, saying) in [
        (format!("anchor {FILE} --kind checkpoint"), 1, "only `ctrlrun prune`"),
        ("anchor --provider module:attribute".into(), 2, "file:PATH or command:CMD"),
        (prune(2, FILE).replace("90d", "90"), 2, "such as 90d"),
        (prune(2, FILE).replace("90d", "99999999999999999999d"), 2, "such as 90d"),
        (prune(0, FILE), 1, "receipt 1 or a later one"),
        (format!("{hold} --from-seq 0"), 2, "--from-seq"),
        (format!("{hold} --from-seq 3 --to-seq 2"), 2, "before --from-seq"),
        ("hold release --id a --by ann".into(), 1, "no live hold"),
    ] {
        project.fails(&words, code, saying);
    }
    assert_eq!((places(&project), project.json("hold list")), (vec![1, 2, 3], vec![json!([])]));
    assert!(!project.path("anchors.jsonl").exists());
}

#[test]
fn a_prune_hides_a_break_only_when_it_is_named_and_then_records_it() {
    let project = Project::new();
    pay_long_ago(&project, 4);
    project.ok(&format!("anchor {FILE}"));
    edit(&project, "UPDATE receipts SET json = replace(json, ':100', ':1') WHERE seq = 2");
    let naming = |names| format!("{} --accept-break {names}", prune(4, FILE));
    project.fails(&prune(4, FILE), 1, "content_altered:2, link_broken:3, anchor_broken:4");
    project.fails(&naming("content_altered:2,link_broken:3"), 1, "breaks: anchor_broken:4");
    let all = "anchor_broken:4,content_altered:2,link_broken:3";
    project.fails(&format!("{},missing:1", naming(all)), 1, "no break named \"missing:1\"");
    project.ok(&naming(all));
    let recorded = &project.json("receipts --last 1")[0]["arguments"]["accepted_breaks"];
    assert_eq!(*recorded, json!(Vec::from_iter(all.split(','))));
    assert_eq!(check(&project, FILE)["ok"], true);
}

/// The provider is asked when every row has been deleted, and nothing has been committed.
#[test]
fn a_prune_that_is_killed_at_its_last_step_has_deleted_nothing() {
    const KILLER: &str = r#"while read -r line; do
        case $line in *'"make"'*) kill -9 $PPID;; *) echo '{"ok": []}';; esac
    done"#;
    for project in projects() {
        pay_long_ago(&project, 3);
        let output = project.run(&prune(2, &command(&project, KILLER)));
        assert_eq!(output.status.code(), None, "{output:?}");
        assert_eq!(places(&project), [1, 2, 3, 4]);
        project.ok("receipts --verify-chain");
        assert_eq!(project.json(&prune(2, FILE))[0]["ledger_rows_deleted"], 2);
    }
}

#[test]
fn a_damaged_row_stops_neither_the_check_nor_a_prune_below_it() {
    let project = Project::new();
    pay_long_ago(&project, 4);
    edit(&project, "UPDATE receipts SET seq = 'x' WHERE seq = 3");
    project.ok(&prune(1, FILE));
    project.ok(&format!("anchor {FILE}"));
    edit(&project, "UPDATE anchors SET kind = 'x'; DELETE FROM receipts WHERE seq = 6");
    let first = &check(&project, FILE)["breaks"][0];
    assert_eq!((&first["name"], &first["seq"]), (&json!("anchor_broken"), &json!(6)));
}
