//! Receipts by week, as stacked bars in inline SVG.

use jiff::ToSpan;

use super::numbers::grouped;
use crate::examination::{Ending, Week};

const WIDTH: f64 = 720.0;
/// Room for a total above the tallest bar, and for dates below.
const TOP: f64 = 14.0;
const BASE: f64 = 112.0;
const WIDEST_WEEK: f64 = 60.0;
const MOST_WEEKS: usize = 105;
/// How much room a date needs, and a total.
const DATE_WIDTH: f64 = 50.0;
const TOTAL_WIDTH: f64 = 26.0;

/// From the bottom up: the class, the legend, and what counts under it.
const BANDS: [(&str, &str, &[Ending]); 5] = [
    ("done", "Done", &[Ending::Committed, Ending::ResolvedCommitted]),
    ("unknown", "Not known", &[Ending::Ambiguous]),
    ("watched", "Only watched", &[Ending::Observed]),
    ("undone", "Not done", &[Ending::Failed, Ending::ResolvedFailed]),
    ("refused", "Refused", &[Ending::Denied, Ending::Blocked]),
];

pub fn render(weeks: &[Week]) -> String {
    let (Some(first), Some(last)) = (weeks.first(), weeks.last()) else { return String::new() };
    // A week with no receipts is a gap that an auditor should see.
    let mondays = last.monday.series((-1).week()).take_while(|monday| *monday >= first.monday);
    let mut mondays: Vec<_> = mondays.take(MOST_WEEKS).collect();
    mondays.reverse();
    let bands_of = |monday| {
        let week = weeks.binary_search_by_key(&monday, |week| week.monday).ok();
        let count = |ending| week.and_then(|week| weeks[week].outcomes.get(ending));
        BANDS.map(|(.., endings)| endings.iter().filter_map(count).sum::<u64>())
    };
    let bars: Vec<_> = mondays.iter().map(|monday| (*monday, bands_of(*monday))).collect();
    let tallest = bars.iter().map(|(_, bands)| bands.iter().sum::<u64>()).max().unwrap_or(1).max(1);
    let (step, scale) =
        ((WIDTH / bars.len() as f64).min(WIDEST_WEEK), (BASE - TOP) / tallest as f64);

    let mut drawn = String::new();
    for (place, (monday, bands)) in bars.iter().enumerate() {
        let (left, mut top) = (step * place as f64, BASE);
        for ((class, legend, _), count) in BANDS.iter().zip(bands).filter(|(_, count)| **count > 0)
        {
            // One unknown outcome among thousands must still show.
            let height = (*count as f64 * scale).max(1.0);
            top -= height;
            drawn += &format!(
                "<rect class=\"{class}\" x=\"{:.1}\" y=\"{top:.1}\" width=\"{:.1}\" height=\"{height:.1}\">\
                 <title>Week of {monday}: {legend}, {count}</title></rect>",
                left + step * 0.15,
                step * 0.7,
            );
        }
        let label = |y: f64, text| {
            format!("<text x=\"{:.1}\" y=\"{y:.1}\">{text}</text>", left + step / 2.0)
        };
        if step >= TOTAL_WIDTH {
            drawn += &label(top - 3.0, grouped(bands.iter().sum::<u64>()));
        }
        if place % (DATE_WIDTH / step).ceil() as usize == 0 {
            drawn += &label(BASE + 13.0, monday.strftime("%-d %b").to_string());
        }
    }
    let is_drawn = |band: usize| bars.iter().any(|(_, bands)| bands[band] > 0);
    let legend: String = (BANDS.iter().enumerate().filter(|(band, _)| is_drawn(*band)))
        .map(|(_, (class, legend, _))| format!("<span><i class=\"{class}\"></i>{legend}</span>"))
        .collect();
    let cut = if mondays[0] > first.monday { " Only the last two years are drawn." } else { "" };
    format!(
        "<h2>By week</h2>\n<figure><svg viewBox=\"-16 0 {} {}\" role=\"img\" aria-label=\"Actions in \
         each week, by outcome\">{drawn}<path d=\"M0 {BASE}H{WIDTH}\"/></svg>\n<figcaption>{legend}\
         <span>Weeks start on Monday; the busiest has {}.{cut}</span></figcaption></figure>\n",
        WIDTH + 32.0,
        BASE + 18.0,
        grouped(tallest),
    )
}
