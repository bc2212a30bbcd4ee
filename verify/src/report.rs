//! The report flags that `verify` and `audit` share.

use std::fs::{self, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::builder::NonEmptyStringValueParser;
use ctrlrun_reports::internal::{labelled_junit, write_json};
use ctrlrun_reports::{Catalogue, Exit, Report, Selection};

use crate::console;
use crate::failure::{Failure, Outcome};

#[derive(clap::Args)]
#[command(next_help_heading = "Reports")]
pub struct ReportArgs {
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
    /// Also write JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Add this to the name of each JUnit case, so that a CI server keeps two runs apart
    #[arg(long, value_name = "TEXT", requires = "junit", value_parser = NonEmptyStringValueParser::new())]
    junit_label: Option<String>,
    /// Also write one self-contained HTML page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also write a Markdown job summary
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// Also write a shields.io badge, unless the run is partial or inconclusive
    #[arg(long, value_name = "FILE")]
    badge: Option<PathBuf>,
    /// Exit 1 unless these were graded: G3, G2/keyless-replay, G4/* or all, separated by commas
    #[arg(long, value_name = "IDS")]
    require: Vec<Selection>,
}

/// A format's text, or nothing if this run earns no such file.
type Format = fn(&Report, &ReportArgs) -> Option<String>;

impl ReportArgs {
    /// Refuses, before the run, what would lose its report or damage the files that it reads.
    /// `scenarios` are the ids that `--require` may name.
    pub fn check(&self, inputs: &[&Path], scenarios: &[&str]) -> Result<(), Failure> {
        self.check_with(inputs, &[], scenarios)
    }

    /// As [`check`](Self::check), for a run that writes `others` too.
    pub fn check_with(
        &self,
        inputs: &[&Path],
        others: &[PathBuf],
        scenarios: &[&str],
    ) -> Result<(), Failure> {
        for required in &self.require {
            required
                .check(scenarios)
                .map_err(|error| Failure::usage(format!("--require: {error}")))?;
        }
        let mut taken: Vec<_> =
            inputs.iter().filter_map(|input| input.canonicalize().ok()).collect();
        for path in self.files().map(|(path, _)| path).chain(others.iter().map(PathBuf::as_path)) {
            let Some(file) = probe(path).map_err(|error| Failure::unwritable(path, &error))? else {
                continue;
            };
            if taken.contains(&file) {
                let path = path.display();
                return Err(Failure::usage(format!(
                    "{path} is already an input or a report of this run"
                )));
            }
            taken.push(file);
        }
        Ok(())
    }

    /// Refuses, before the run, a requirement that its report would have no row for.
    pub fn check_rows(&self, rows: Catalogue) -> Result<(), Failure> {
        match self.require.iter().map(|it| it.catalogue(rows)).find(|needed| *needed != rows) {
            Some(needed) => {
                Err(Failure::usage(format!("--require: that needs --catalogue {needed}")))
            }
            None => Ok(()),
        }
    }

    /// Applies `--require`, writes every format that was asked for, and gives the exit code.
    pub fn emit(&self, report: impl Into<Report>) -> Outcome {
        self.emit_with(report, |_| Ok(()))
    }

    /// As [`emit`](Self::emit), with one more output.
    pub fn emit_with(
        &self,
        report: impl Into<Report>,
        other: impl FnOnce(&Report) -> Result<(), Failure>,
    ) -> Outcome {
        let mut report = report.into();
        self.require.iter().for_each(|required| report.require(required));

        // Each output is tried, so one full disk does not lose the others.
        let mut written: Vec<_> =
            self.files().map(|(path, format)| write(path, format(&report, self))).collect();
        written.push(other(&report));
        written.push(match self.json {
            true => console::print_with(|out| write_json(&report, out)),
            false => console::print(report.text(console::colours(&io::stdout()))),
        });
        written.into_iter().collect::<Result<(), _>>()?;

        match report.exit() {
            Exit::NothingGraded => Err(Failure::usage(
                "no guarantee was applicable, so nothing was shown; each row says what it needs",
            )),
            exit => Ok(ExitCode::from(exit as u8)),
        }
    }

    fn files(&self) -> impl Iterator<Item = (&Path, Format)> {
        let formats: [(_, Format); 4] = [
            (&self.junit, |report, args| Some(labelled_junit(report, args.junit_label.as_deref()))),
            (&self.html, |report, _| Some(report.html())),
            (&self.markdown, |report, _| Some(report.markdown())),
            (&self.badge, |report, _| report.badge()),
        ];
        formats.into_iter().filter_map(|(path, format)| Some((path.as_deref()?, format)))
    }
}

/// Shows that `path` can be written and leaves it as it was. Gives its real name, unless it is a
/// device or a pipe, which opening could disturb and which any number of reports may share.
pub fn probe(path: &Path) -> io::Result<Option<PathBuf>> {
    let existing = path.metadata().ok();
    if existing.as_ref().is_some_and(|found| !found.is_file() && !found.is_dir()) {
        return Ok(None);
    }
    OpenOptions::new().append(true).create(true).open(path)?;
    let real = path.canonicalize()?;
    if existing.is_none() {
        fs::remove_file(&real)?;
    }
    Ok(Some(real))
}

fn write(path: &Path, text: Option<String>) -> Result<(), Failure> {
    match text {
        Some(text) => fs::write(path, text),
        // An earlier run's badge must not speak for this one.
        None if path.is_file() => fs::remove_file(path),
        None => Ok(()),
    }
    .map_err(|error| Failure::unwritable(path, &error))
}
