//! The manual's walk-throughs, played from their own text.
//!
//! A block after "Save this as `NAME`:" is that file, a `diff` block changes the file that is named
//! before it, and a `console` block is run. A command must succeed unless `echo $?` follows it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ctrlrun_testbed::find;
use tempfile::TempDir;

use crate::project::{Project, ours};

struct Block {
    /// The text since the block before.
    lead: String,
    language: String,
    text: String,
}

fn blocks(page: &str) -> Vec<Block> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs").join(page);
    let page = fs::read_to_string(path).unwrap();
    let parts: Vec<_> = page.split("```").collect();
    let block = |pair: &[&str]| {
        let (language, text) = pair[1].split_once('\n').unwrap();
        Block { lead: pair[0].replace('\n', " "), language: language.into(), text: text.into() }
    };
    parts.chunks_exact(2).map(block).collect()
}

impl Block {
    fn file_after(&self, words: &str) -> Option<&str> {
        self.lead.trim_end().strip_suffix("`:")?.rsplit_once(words)?.1.strip_prefix(" `")
    }
}

/// Whether a line is the one shown, in which `…` stands for any text.
fn line_fits(shown: &str, line: &str) -> bool {
    let Some((start, rest)) = shown.split_once('…') else { return shown == line };
    line.strip_prefix(start).is_some_and(|line| {
        (0..=line.len()).filter_map(|at| line.get(at..)).any(|end| line_fits(rest, end))
    })
}

/// The same for a whole output, in which `...` stands for any lines.
pub fn fits(shown: &[&str], lines: &[&str]) -> bool {
    match shown.split_first() {
        None => lines.is_empty(),
        Some((&"...", rest)) => (0..=lines.len()).any(|at| fits(rest, &lines[at..])),
        Some((first, rest)) => lines
            .split_first()
            .is_some_and(|(line, later)| line_fits(first, line.trim_end()) && fits(rest, later)),
    }
}

/// Someone who follows a page in an empty folder.
struct Reader {
    home: TempDir,
    folder: PathBuf,
    /// All that the commands have printed.
    seen: String,
    exit_code: i32,
}

impl Reader {
    fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        Self { folder: home.path().into(), home, seen: String::new(), exit_code: 0 }
    }

    fn follow(&mut self, page: &str) {
        for block in blocks(page) {
            match &*block.language {
                "console" => self.type_in(&block.text),
                "diff" => {
                    self.change(block.file_after("Make this change to").unwrap(), &block.text)
                }
                _ => self.save(&block),
            }
        }
    }

    fn save(&self, block: &Block) {
        fs::write(self.folder.join(block.file_after("Save this as").unwrap()), &block.text)
            .unwrap();
    }

    fn change(&self, name: &str, diff: &str) {
        let mut text = fs::read_to_string(self.folder.join(name)).unwrap();
        for hunk in diff.split("@@\n") {
            let [old, new] = ['+', '-'].map(|other| {
                let lines = hunk.split_inclusive('\n').filter(|line| !line.starts_with(other));
                lines.map(|line| &line[1..]).collect::<String>()
            });
            assert_eq!(text.matches(&old).count(), 1, "{old}");
            text = text.replace(&old, &new);
        }
        fs::write(self.folder.join(name), text).unwrap();
    }

    fn type_in(&mut self, session: &str) {
        let session = format!("\n{}", session.replace("\\\n", ""));
        for exchange in session.split("\n$ ").skip(1) {
            let mut shown = exchange.lines();
            let command = shown.next().unwrap();
            let printed = match command {
                "echo $?" => std::mem::take(&mut self.exit_code).to_string(),
                _ => self.run(command),
            };
            let (shown, lines) = (Vec::from_iter(shown), Vec::from_iter(printed.lines()));
            assert!(fits(&shown, &lines), "$ {command}\n{printed}\nbut the page has\n{exchange}");
        }
        assert_eq!(self.exit_code, 0, "{}", self.seen);
    }

    /// A word that ends in `…` is the latest that was printed with that start.
    fn filled_in(&self, command: &str) -> String {
        let fill = |word| match str::strip_suffix(word, '…') {
            Some(start) => {
                self.seen.rsplit([' ', '\n', ',', '"']).find(|it| it.starts_with(start)).unwrap()
            }
            None => word,
        };
        command.split(' ').map(fill).collect::<Vec<_>>().join(" ")
    }

    fn run(&mut self, command: &str) -> String {
        assert_eq!(self.exit_code, 0, "{}", self.seen);
        if let Some(folder) = command.strip_prefix("cd ") {
            self.folder.push(folder);
            return String::new();
        }
        let path = std::env::var("PATH").unwrap();
        let output = Command::new("sh")
            .args(["-c", &format!("exec 2>&1; {}", self.filled_in(command))])
            .current_dir(&self.folder)
            .env("PATH", format!("{}:{path}", ours().parent().unwrap().display()))
            .output()
            .unwrap();
        self.exit_code = output.status.code().unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        self.seen += &printed;
        printed
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.home.path().join(name)).unwrap()
    }
}

#[test]
fn a_page_that_shows_other_output_does_not_fit() {
    assert!(fits(&["...", "a … c", "d"], &["z", "a b c", "d"]));
    for lines in [&["a b c"][..], &["a b c", "d", "e"], &["a b cc", "d"], &["d", "a b c"]] {
        assert!(!fits(&["...", "a … c", "d"], lines), "{lines:?}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_double_payment_is_found_and_fixed() {
    let mut reader = Reader::new();
    reader.follow("double-payment.md");
    assert!(reader.seen.contains("4/4 guarantees pass"));
}

#[test]
fn a_first_approval_and_an_unknown_outcome_pay_each_refund_once() {
    let mut reader = Reader::new();
    reader.follow("first-approval.md");
    let paid = reader.read("paid.csv");
    let refunds = paid.lines().skip(1).map(|row| row.rsplit_once(',').unwrap().0);
    assert_eq!(Vec::from_iter(refunds), ["pay_1,900", "pay_2,25000", "pay_3,900"]);
}

#[test]
fn before_the_first_call_the_operator_is_told_why_there_is_no_store() {
    Project::new().fails("approvals", 1, "a gate makes its store at its first call");
}

#[test]
fn a_quarter_is_audited_from_a_copy_of_a_live_store_and_signed() {
    if find("sqlite3", "sqlite3").and(find("ssh-keygen", "openssh-client")).is_none() {
        return;
    }
    let mut reader = Reader::new();
    reader.save(blocks("first-approval.md").iter().find(|it| it.language == "python").unwrap());
    // While a gate has the store open, the records stay in its `-wal` file.
    let store = reader.folder.join(".ctrlrun/state.db");
    let _live = ctrlrun_kernel::store::Options::new().open_file(&store).unwrap();
    reader.follow("audit-a-quarter.md");
    assert!(fs::metadata(store.with_extension("db-wal")).unwrap().len() > 0);
    assert!(reader.read("q1/report.html").contains("refund:pay_9"));
}
