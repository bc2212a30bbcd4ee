//! The results as one SVG: a row for each client count, with its throughput and its latencies.

use std::fmt::Write;

use super::figures::{Percentiles, Run};

const ROW: usize = 34;
const TOP: usize = 96;
/// Where the bars and the latency axis start, and how wide each is.
const BARS: (f64, f64) = (130.0, 260.0);
const AXIS: (f64, f64) = (500.0, 340.0);
const SERIES: [(&str, &str); 3] = [("p50", "#0072b2"), ("p99", "#e69f00"), ("p99.9", "#cc3311")];

fn latencies(run: &Run) -> [f64; 3] {
    let Percentiles { p50, p99, p99_9 } = run.latency_ms;
    [p50, p99, p99_9].map(|millis| millis.max(0.001).log10())
}

pub fn plot(runs: &[Run]) -> String {
    let bottom = TOP + ROW * runs.len();
    // The first word of the store is its kind; the rest can hold a user's text.
    let store = runs[0].store().split(' ').next().unwrap_or_default();
    let title = format!("{store}, {}", runs[0].conditions());
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 880 {}" font-family="sans-serif" font-size="13">
<title>{title}</title><rect width="100%" height="100%" fill="#fff"/>
<text x="20" y="30" font-size="15" font-weight="bold">{title}</text>
<text x="{}" y="72">Operations a second</text><text x="{}" y="72">Latency, ms</text>
"##,
        bottom + 36,
        BARS.0,
        AXIS.0,
    );

    let all = || runs.iter().flat_map(latencies);
    let low = all().fold(f64::MAX, f64::min).floor();
    let high = all().fold(low + 1.0, f64::max).ceil();
    let x = |power: f64| AXIS.0 + AXIS.1 * (power - low) / (high - low);
    for power in low as i32..=high as i32 {
        let (x, label, y) = (x(power.into()), 10_f64.powi(power), bottom + 10);
        _ = writeln!(svg, r##"<path d="M{x:.1} {}V{}" stroke="#ddd"/>"##, TOP - 10, y - 16);
        _ = writeln!(svg, r#"<text x="{x:.1}" y="{y}" text-anchor="middle">{label}</text>"#);
    }
    for (index, (name, colour)) in SERIES.iter().enumerate() {
        _ = writeln!(
            svg,
            r#"<text x="{}" y="72" fill="{colour}">● {name}</text>"#,
            660 + 60 * index
        );
    }

    let fastest = runs.iter().map(|run| run.ops_per_second).max().unwrap_or(0).max(1);
    for (run, y) in runs.iter().zip((TOP + 8..).step_by(ROW)) {
        let (rate, clients) = (run.ops_per_second, run.clients);
        let width = BARS.1 * rate as f64 / fastest as f64;
        let plural = if clients == 1 { "" } else { "s" };
        _ = writeln!(
            svg,
            r##"<g transform="translate(0 {y})"><text x="120" y="5" text-anchor="end">{clients} client{plural}</text>
<rect x="{}" y="-10" width="{width:.1}" height="20" fill="#567"/><text x="{:.1}" y="5">{rate}</text>"##,
            BARS.0,
            BARS.0 + width + 6.0,
        );
        // Staggered, so that equal percentiles do not hide each other.
        for ((power, (_, colour)), y) in latencies(run).into_iter().zip(SERIES).zip([-6, 0, 6]) {
            _ = writeln!(svg, r#"<circle cx="{:.1}" cy="{y}" r="4" fill="{colour}"/>"#, x(power));
        }
        svg += "</g>\n";
    }
    svg + "</svg>\n"
}
