//! Whether a delegation is narrower than its parent, worked out apart from the kernel's own rule.

use ctrlrun_kernel::Grant;
use ctrlrun_kernel::internal::authority::Budget;
use ctrlrun_model::internal::Child;
use serde_json::Value;

/// None where the answer would rest on comparing patterns or conditions.
pub fn standing(child: &Grant, parent: &Grant) -> Option<Child> {
    let expiry = |grant: &Grant| grant.expires_at.as_ref().map(|it| it.at());
    let outlasts = expiry(parent).is_some_and(|end| expiry(child).is_none_or(|own| own > end));
    let is_kept = |theirs: &Budget| {
        let mut alike = child.budgets.iter().filter(|own| own.metric == theirs.metric);
        alike.any(|own| own.limit <= theirs.limit && own.window >= theirs.window)
    };
    if outlasts || !parent.budgets.iter().all(is_kept) {
        return Some(Child::Wider);
    }
    let (own, theirs) = (child.to_json(), parent.to_json());
    let is_dropped = |key: &str| own[key].is_null() && !theirs[key].is_null();
    if ["resources", "constraints", "environments"].into_iter().any(is_dropped) {
        return Some(Child::Wider);
    }
    if parent.tasks.is_some() && own["tasks"] != theirs["tasks"] {
        let Some(tasks) = own["tasks"].as_array() else { return Some(Child::MoreTasks) };
        let tasks: Vec<_> = tasks.iter().map(literal).collect::<Option<_>>()?;
        if !tasks.into_iter().all(|task| parent.serves(Some(task))) {
            return Some(Child::MoreTasks);
        }
    }
    let has_its_resources = match (&parent.resources, own["resources"].as_array()) {
        (Some(patterns), Some(resources)) if own["resources"] != theirs["resources"] => {
            let is_plain = theirs["resources"].as_array()?.iter().all(|it| literal(it).is_some());
            let is_covered =
                |it| literal(it).is_some_and(|it| patterns.iter().any(|own| own.matches(it)));
            let are_covered = resources.iter().all(is_covered);
            if is_plain && !are_covered {
                return Some(Child::Wider);
            }
            are_covered
        }
        _ => true,
    };
    let user = &own["subject"]["user"];
    let is_its_user =
        parent.subject.user.as_ref().map_or(user.is_null() || literal(user).is_some(), |pattern| {
            literal(user).is_some_and(|user| pattern.matches(user))
        });
    let is_named = literal(&own["subject"]["agent"]).is_some() && is_its_user;
    let others = ["actions", "constraints", "environments"];
    (is_named && has_its_resources && others.iter().all(|key| own[key] == theirs[key]))
        .then_some(Child::Narrower)
}

fn literal(pattern: &Value) -> Option<&str> {
    pattern.as_str().filter(|text| !text.contains('*'))
}
