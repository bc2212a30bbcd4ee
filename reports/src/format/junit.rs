//! JUnit XML. A server drops a whole file for one bad character, so all text goes through
//! [`visible`], and none is written as CDATA.
//!
//! It is written with `quick-xml`, since the `junit-report` crate writes no properties and no count
//! of skipped cases, and does not escape `]]>` in its CDATA sections.

use std::collections::HashSet;
use std::io;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::page::{Page, Row, label_of};
use super::{VERSION, explored, text};
use crate::grade::why_not_passed;
use crate::{Exit, Problem, Status, visible};

type Xml = Writer<Vec<u8>>;

struct Case {
    class: &'static str,
    name: String,
    status: Status,
    kind: String,
    message: String,
    /// Text that is already visible, as is `output`.
    account: String,
    output: String,
    seconds: f64,
}

/// `label` goes into the name of the suite and of every case.
pub fn render(page: &Page, label: Option<&str>) -> String {
    let suffix = label.map(|label| format!(" [{}]", visible(label))).unwrap_or_default();
    let mut cases: Vec<_> = page.rows.iter().map(Case::of_row).collect();
    cases.extend(page.problems.iter().map(Case::of_problem));
    if page.exit == Exit::NothingGraded {
        // A file of skipped cases alone would show as green.
        let message = "no guarantee was applicable";
        cases.push(Case::of_run("something is graded".into(), Status::Error, message));
    }
    // Servers key their history on the name, and merge cases that share one.
    let mut taken = HashSet::new();
    for case in &mut cases {
        let name = visible(&case.name).into_owned();
        case.name = format!("{name}{suffix}");
        let mut copy = 1;
        while !taken.insert(case.name.clone()) {
            copy += 1;
            case.name = format!("{name} ({copy}){suffix}");
        }
    }
    let mut xml = Writer::new_with_indent(Vec::new(), b' ', 2);
    suite(&mut xml, page, &suffix, &cases).expect("writing to memory cannot fail");
    String::from_utf8_lossy(&xml.into_inner()).into_owned() + "\n"
}

fn suite(xml: &mut Xml, page: &Page, suffix: &str, cases: &[Case]) -> io::Result<()> {
    let with =
        |wanted: fn(Status) -> bool| cases.iter().filter(|c| wanted(c.status)).count().to_string();
    let attributes = [
        ("name", format!("ctrlrun.{}{suffix}", page.command)),
        ("hostname", "localhost".to_owned()),
        ("timestamp", page.started_at.strftime("%Y-%m-%dT%H:%M:%S").to_string()),
        ("tests", cases.len().to_string()),
        ("failures", with(|status| status == Status::Fail)),
        ("errors", with(|status| status == Status::Error)),
        ("skipped", with(|status| status < Status::Pass)),
        ("time", format!("{:.3}", page.seconds())),
    ];
    let explored = page.explored.map(explored::properties).unwrap_or_default();
    let properties = [("catalogue", page.catalogue.version()), ("ctrlrun_version", VERSION)]
        .into_iter()
        .chain(page.properties.iter().map(|(name, value)| (&**name, value.as_str())))
        .chain(explored.iter().map(|(name, value)| (name.as_str(), value.as_str())));

    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuite")
        .with_attributes(attributes.iter().map(|(name, value)| (*name, value.as_str())))
        .write_inner_content(|xml| {
            xml.create_element("properties").write_inner_content(|xml| {
                for (name, value) in properties {
                    xml.create_element("property")
                        .with_attributes([("name", name), ("value", &*visible(value))])
                        .write_empty()?;
                }
                Ok(())
            })?;
            cases.iter().try_for_each(|case| case.write(xml))?;
            let notes = text::sections(page, |heading| heading.to_owned())
                + &text::notes(page).iter().map(|note| super::wrap("- ", note)).collect::<String>();
            xml.create_element("system-out").write_text_content(BytesText::new(&notes))?;
            xml.create_element("system-err").write_empty()?;
            Ok(())
        })?;
    Ok(())
}

impl Case {
    fn of_row(row: &Row) -> Self {
        let reason = row.reason.clone().unwrap_or_default();
        let scenarios =
            row.scenarios.iter().filter(|s| s.status != Status::Skipped).map(|scenario| {
                let why = why_not_passed(scenario).and_then(|why| why.lines().next());
                let line = format!("{}: {}", scenario.id, why.unwrap_or(&scenario.claim));
                format!("{} {}\n", label_of(scenario), visible(&line))
            });
        Self {
            class: if row.guarantee.is_some() { "ctrlrun.guarantees" } else { "ctrlrun.scripts" },
            name: format!("{} {}", row.id(), row.title),
            status: row.status,
            kind: row.id(),
            message: if row.known { format!("known failure: {reason}") } else { reason },
            account: text::account(row, false),
            output: scenarios.collect(),
            seconds: row.scenarios.iter().fold(0.0, |sum, scenario| sum + scenario.seconds),
        }
    }

    fn of_problem(problem: &Problem) -> Self {
        Self::of_run(format!("{}: {}", problem.kind, problem.id), Status::Fail, &problem.message)
    }

    fn of_run(name: String, status: Status, message: &str) -> Self {
        Self {
            class: "ctrlrun.run",
            name,
            status,
            kind: "run".to_owned(),
            message: message.to_owned(),
            account: super::wrap("", message),
            output: String::new(),
            seconds: 0.0,
        }
    }

    fn write(&self, xml: &mut Xml) -> io::Result<()> {
        let time = format!("{:.3}", self.seconds);
        let message = visible(&self.message);
        xml.create_element("testcase")
            .with_attributes([("classname", self.class), ("name", &self.name), ("time", &time)])
            .write_inner_content(|xml| {
                match self.status {
                    Status::Pass => {}
                    Status::Skipped | Status::NotApplicable => {
                        xml.create_element("skipped")
                            .with_attribute(("message", &*message))
                            .write_empty()?;
                    }
                    Status::Fail | Status::Error => {
                        xml.create_element(if self.status == Status::Fail {
                            "failure"
                        } else {
                            "error"
                        })
                        .with_attributes([("message", &*message), ("type", &self.kind)])
                        .write_text_content(BytesText::new(&self.account))?;
                    }
                }
                if !self.output.is_empty() {
                    xml.create_element("system-out")
                        .write_text_content(BytesText::new(&self.output))?;
                }
                Ok(())
            })?;
        Ok(())
    }
}
