//! A delegation's chain, walked from the rows rather than read from their `depth`.

use ctrlrun_kernel::internal::time::column;
use ctrlrun_kernel::store::Delegation;
use ctrlrun_kernel::{Grant, Policy, Records};
use serde_json::{Value, json};

use super::View;
use crate::commands::operator::show::{field, plain, who};
use crate::failure::Failure;

const DIMENSIONS: [&str; 8] = [
    "subject",
    "actions",
    "resources",
    "constraints",
    "environments",
    "expires_at",
    "tasks",
    "budgets",
];

pub fn view(records: &Records, policy: &Policy, id: &str) -> Result<View, Failure> {
    let mut rows = records.lineage(id)?;
    // Each row is taken out as it is reached, so a cycle ends like a missing parent.
    let (mut chain, mut top) = (Vec::<(Delegation, Grant)>::new(), id.to_owned());
    while let Some(place) = rows.iter().position(|row| row.id == top) {
        let row = rows.swap_remove(place);
        let grant =
            row.grant().map_err(|why| Failure::refused(format!("{top} is unreadable: {why}")))?;
        top.clone_from(&row.parent_id);
        chain.push((row, grant));
    }
    let (row, grant) =
        chain.first().ok_or_else(|| Failure::refused(format!("there is no delegation {id}")))?;
    let root = policy.authority().and_then(|authority| authority.root(&top));
    let subject = grant.stored()["subject"].take();

    let creator = who(&row.created_by_agent, row.created_by_user.as_deref());
    let mut text = vec![
        id.to_owned(),
        field(
            "created by",
            format!("{creator} at {}, via {}", column(row.created_at), row.created_via),
        ),
        field("issued to", who(&plain(&subject["agent"]), subject["user"].as_str())),
    ];
    let mut links = Vec::new();
    for (place, (link, grant)) in chain.iter().enumerate() {
        let parent = chain.get(place + 1).map(|(_, grant)| grant).or(root.map(|root| &root.grant));
        let narrowed = parent.map(|parent| changed(parent, grant)).unwrap_or_default();
        let (depth, revoked) = (chain.len() - place, link.revoked_at.map_or("", |_| "  REVOKED"));
        let what = if narrowed.is_empty() { "nothing".to_owned() } else { narrowed.join(", ") };
        text.push(field(&format!("depth {depth}"), format!("{} narrows {what}{revoked}", link.id)));
        links.push(json!({
            "id": link.id,
            "parent_id": link.parent_id,
            "depth": depth,
            "created_via": link.created_via,
            "revoked_at": link.revoked_at.map(column),
            "narrowed": narrowed,
        }));
    }
    text.push(field(if root.is_some() { "root" } else { "MISSING" }, &top));
    let document = json!({
        "schema": "ctrlrun.hop/v1",
        "hop": id,
        "created_by": {"agent": row.created_by_agent, "user": row.created_by_user},
        "created_at": column(row.created_at),
        "created_via": row.created_via,
        "subject": subject,
        "depth": chain.len(),
        "revoked_at": row.revoked_at.map(column),
        "root_id": root.map(|_| &top),
        "missing_parent_id": root.is_none().then_some(&top),
        "chain": links,
    });
    Ok((document, text))
}

/// The dimensions on which a child differs from its parent, the order of lists apart.
fn changed(parent: &Grant, child: &Grant) -> Vec<&'static str> {
    let [parent, child] = [parent, child].map(|grant| {
        let mut stored = grant.stored();
        for dimension in DIMENSIONS {
            if let Some(list) = stored[dimension].as_array_mut() {
                list.sort_by_cached_key(Value::to_string);
            }
        }
        stored
    });
    DIMENSIONS.into_iter().filter(|dimension| parent[dimension] != child[dimension]).collect()
}
