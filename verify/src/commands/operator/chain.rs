//! `ctrlrun receipts --verify-chain`.

use std::io::{self, BufWriter, Read, Seek, Write};
use std::process::ExitCode;

use ctrlrun_kernel::{Break, BreakKind, Records};
use serde_json::json;

use crate::console;
use crate::failure::{Failure, Outcome};

/// The counts are printed before the breaks, which wait on disk once they pass this size.
const MOST_BYTES_IN_MEMORY: usize = 1 << 20;

pub fn verify(records: &Records, is_json: bool) -> Outcome {
    // A break's text is the kernel's own, with nothing of the store in it but numbers.
    let entry = |found: &Break| match is_json {
        true => format!(
            ",{}",
            json!({"name": found.kind.as_str(), "seq": found.seq, "detail": found.detail})
        ),
        false => format!("  {}: {}\n", found.kind.as_str(), found.detail),
    };
    let mut spool = BufWriter::new(tempfile::spooled_tempfile(MOST_BYTES_IN_MEMORY));
    let (mut is_whole, mut spooled) = (true, Ok(()));
    let chain = records.check_chain_with(|found| {
        is_whole = false;
        if spooled.is_ok() {
            spooled = spool.write_all(entry(&found).as_bytes());
        }
    })?;
    spooled.and_then(|()| spool.rewind()).map_err(|why| {
        Failure::refused(format!("cannot use a temporary file (TMPDIR names its folder): {why}"))
    })?;
    is_whole &= chain.is_whole();

    let listed =
        |kind| chain.breaks.iter().filter(|it| it.kind == kind).map(entry).collect::<String>();
    let (first, last) = (listed(BreakKind::Unchained), listed(BreakKind::HeadMismatch));
    let mut breaks = first.as_bytes().chain(spool.get_mut()).chain(last.as_bytes());
    let (opening, closing) = if is_json {
        // The first entry has no comma before it.
        io::copy(&mut breaks.by_ref().take(1), &mut io::sink())?;
        let rest = json!({
            "ok": is_whole,
            "verified": chain.verified,
            "chained": chain.chained,
            "unchained": chain.unchained,
            "head_seq": chain.head.as_ref().map(|head| head.seq),
            "head_hash": chain.head.as_ref().map(|head| &head.hash),
        });
        (r#"{"breaks":["#.to_owned(), format!("],{}\n", &rest.to_string()[1..]))
    } else {
        (
            format!("chain: {} of {} receipts verified\n", chain.verified, chain.chained),
            format!("the chain is {}\n", if is_whole { "intact" } else { "broken" }),
        )
    };
    let mut text = opening.as_bytes().chain(breaks).chain(closing.as_bytes());
    console::print_with(|out| io::copy(&mut text, out).map(drop))?;
    Ok(if is_whole { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
