//! Keeps stored text from running as a formula in a spreadsheet.

use ctrlrun_reports::visible;

use crate::activity;

/// With their full-width forms, which some spreadsheets take for the same.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// Puts an apostrophe before what could start a formula. A number stays a number.
pub fn inert(text: &str) -> String {
    if activity::amount(text).is_some() && !text.starts_with('+') {
        return text.to_owned();
    }
    let mut cell = String::with_capacity(text.len() + 1);
    // Where the list separator is a semicolon, a spreadsheet starts a new cell after each.
    for part in visible(text).split_inclusive(';') {
        if part
            .trim_start_matches(|c: char| c.is_whitespace() || c == '"')
            .starts_with(FORMULA_STARTS)
        {
            cell.push('\'');
        }
        cell.push_str(part);
    }
    cell
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_formula_survives_and_numbers_do() {
        for (text, cell) in [
            ("=1+1", "'=1+1"),
            (" @SUM(A1)", "' @SUM(A1)"),
            ("-2+3", "'-2+3"),
            ("\t=1", "\\t=1"),
            ("a;=cmd|x", "a;'=cmd|x"),
            ("-12.50", "-12.50"),
            ("refund:7", "refund:7"),
        ] {
            assert_eq!(super::inert(text), cell);
        }
    }
}
