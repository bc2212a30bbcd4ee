//! Handing authority on, and taking it back.

use super::{Gate, limits, trail};
use crate::document::Object;
use crate::store::{Delegation, Wanted};
use crate::writer::{Mode, Needs, View};
use crate::{DelegationRefusal, Error, Event, EventKind, Grant, Principal, Reason, Refusal};

impl Gate {
    /// Stores `grant` as a child of the grant or delegation `parent`, which `by` must hold. The
    /// child must be no wider than its parent in any respect.
    pub async fn delegate(
        &self,
        parent: &str,
        grant: &Grant,
        by: &Principal,
    ) -> Result<Delegation, Error> {
        self.delegate_via(parent, grant, by, "api").await
    }

    /// Hands part of `parent` to another agent, who presents the row's id with
    /// [`Call::hop`](crate::Call::hop). The rules are those of [`Gate::delegate`]. An executor that
    /// makes one passes its action's id, which the `DELEGATION_CREATED` event then names.
    pub async fn hop(
        &self,
        parent: &str,
        grant: &Grant,
        by: &Principal,
        action_id: Option<&str>,
    ) -> Result<Delegation, Error> {
        action_id.iter().try_for_each(|id| limits::key("action id", id))?;
        self.store_child(parent, grant, by, "hop", action_id.map(str::to_owned)).await
    }

    /// `via` is `api` or `cli`.
    #[doc(hidden)]
    pub async fn delegate_via(
        &self,
        parent: &str,
        grant: &Grant,
        by: &Principal,
        via: &'static str,
    ) -> Result<Delegation, Error> {
        self.store_child(parent, grant, by, via, None).await
    }

    async fn store_child(
        &self,
        parent: &str,
        grant: &Grant,
        by: &Principal,
        via: &'static str,
        action_id: Option<String>,
    ) -> Result<Delegation, Error> {
        limits::key("parent's id", parent)?;
        by.validate().map_err(Error::invalid)?;
        by.user
            .iter()
            .chain([&by.agent])
            .try_for_each(|name| limits::key("creator's name", name))?;
        let (config, parent, grant, by) =
            (self.config.clone(), parent.to_owned(), grant.clone(), by.clone());
        let wanted = Wanted { delegations: vec![parent.clone()], ..Wanted::default() };
        let judge = move |view: &mut View<'_>| {
            let (authority, now) = (config.policy.authority().ok_or_else(no_authority)?, view.now);
            match authority.delegate(&parent, &grant, &by, via, view.lineage(&parent), now) {
                Ok(row) => Ok(create(view, row, action_id.clone())),
                Err(why) => Err(reject(view, &parent, why)),
            }
        };
        self.writer().ask(Mode::Write, wanted, judge).await?
    }

    /// Revokes a delegation, and so all beneath it, for good. Returns false if it was revoked
    /// already.
    pub async fn revoke(&self, id: &str, by: &str) -> Result<bool, Error> {
        self.config.policy.authority().ok_or_else(no_authority)?;
        limits::key("delegation id", id)?;
        limits::name("revoker", by)?;
        let (id, by) = (id.to_owned(), by.to_owned());
        let wanted = Wanted { delegations: vec![id.clone()], ..Wanted::default() };
        let wanted = Needs { revokes: true, ..wanted.into() };
        let judge = move |view: &mut View<'_>| {
            let row = view.lineage(&id).get(&id).cloned();
            let row =
                row.ok_or_else(|| Error::invalid(format!("no delegation has the id {id:?}")))?;
            if row.revoked_at.is_some() {
                return Ok(false);
            }
            view.put_delegation(Delegation {
                revoked_at: Some(view.now),
                revoked_by: Some(by.clone()),
                ..row
            });
            let data = Object::new().text("delegation_id", &id).text("revoked_by", &by);
            view.emit(trail::event(view.now, EventKind::DelegationRevoked, data));
            Ok(true)
        };
        self.writer().ask(Mode::Write, wanted, judge).await?
    }
}

pub(super) fn no_authority() -> Error {
    Error::invalid("the policy has no `authority`, so there are no delegations")
}

fn create(view: &mut View<'_>, row: Delegation, action_id: Option<String>) -> Delegation {
    let data = Object::new()
        .text("delegation_id", &row.id)
        .text("parent_id", &row.parent_id)
        .raw("depth", row.depth)
        .text("created_by_agent", &row.created_by_agent)
        .nullable("created_by_user", row.created_by_user.as_deref())
        .text("created_via", &row.created_via);
    view.emit(Event { action_id, ..trail::event(view.now, EventKind::DelegationCreated, data) });
    view.put_delegation(row.clone());
    row
}

fn reject(view: &mut View<'_>, parent: &str, why: DelegationRefusal) -> Error {
    let reason = Reason::Delegation(why);
    let dimension = why.dimension().map(|dimension| dimension.as_str());
    let data = trail::because(reason).text("parent_id", parent).optional("dimension", dimension);
    view.emit(trail::event(view.now, EventKind::DelegationRejected, data));
    Refusal::new(reason, why.to_string()).into()
}
