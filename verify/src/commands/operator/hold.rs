//! `ctrlrun hold`.

use ctrlrun_kernel::internal::time;
use ctrlrun_kernel::retention::Hold;
use ctrlrun_kernel::store::Access;
use serde_json::{Value, json};

use super::show;
use super::store::StoreArgs;
use crate::failure::{Failure, Outcome};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Stop every prune that would reach these receipts
    Place {
        /// A name that no other hold of the store has had
        #[arg(long)]
        id: String,
        /// The first receipt to keep
        #[arg(long, value_name = "SEQ", value_parser = clap::value_parser!(i64).range(1..))]
        from_seq: i64,
        /// The last [default: it has no end]
        #[arg(long, value_name = "SEQ")]
        to_seq: Option<i64>,
        /// Why
        #[arg(long)]
        reason: String,
        /// Who places it
        #[arg(long, value_name = "WHO")]
        by: String,
        #[command(flatten)]
        store: StoreArgs,
    },
    /// End a hold
    Release {
        /// The hold
        #[arg(long)]
        id: String,
        /// Who releases it
        #[arg(long, value_name = "WHO")]
        by: String,
        #[command(flatten)]
        store: StoreArgs,
    },
    /// List the holds, the released ones too
    List {
        /// Print JSON instead of text
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        store: StoreArgs,
    },
}

pub fn run(command: Command) -> Outcome {
    match command {
        Command::Place { from_seq, to_seq: Some(to_seq), .. } if to_seq < from_seq => {
            Err(Failure::usage(format!("--to-seq {to_seq} is before --from-seq {from_seq}")))
        }
        Command::Place { id, from_seq, to_seq, reason, by, store } => {
            let retention = store.retention(Access::Existing)?;
            show::say(&[line(&retention.place_hold(&id, from_seq, to_seq, &reason, &by)?)])
        }
        Command::Release { id, by, store } => {
            store.retention(Access::Existing)?.release_hold(&id, &by)?;
            show::say(&[format!("released {id} by {by}")])
        }
        Command::List { json, store } => {
            let holds = store.retention(Access::ReadOnly)?.holds()?;
            let mut text: Vec<_> = holds.iter().map(line).collect();
            text.extend(holds.is_empty().then(|| "no holds".to_owned()));
            show::result(json, &holds.iter().map(row).collect(), &text)
        }
    }
}

fn line(Hold { id, from_seq, to_seq, reason, released_at, released_by, .. }: &Hold) -> String {
    let last = to_seq.map_or("end".to_owned(), |seq| seq.to_string());
    let state = match released_at {
        Some(_) => format!("released by {}", released_by.as_deref().unwrap_or("nobody on record")),
        None => "live".to_owned(),
    };
    format!("{id}  {from_seq}..{last}  {state}  {reason}")
}

fn row(hold: &Hold) -> Value {
    json!({
        "hold_id": hold.id,
        "from_seq": hold.from_seq,
        "to_seq": hold.to_seq,
        "reason": hold.reason,
        "placed_by": hold.placed_by,
        "placed_at": time::column(hold.placed_at),
        "released_at": hold.released_at.map(time::column),
        "released_by": hold.released_by,
    })
}
