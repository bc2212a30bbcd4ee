//! What each guarantee states.

use crate::{Catalogue, CatalogueId, GuaranteeId};

/// The version of the catalogue that G1 to G24 make up.
pub const CATALOGUE_VERSION: &str = Catalogue::V5.version();

/// One entry of the catalogue.
#[derive(Debug)]
#[non_exhaustive]
pub struct Guarantee {
    /// Its short name. Test cases in CI servers are keyed on it, so it never changes.
    pub title: &'static str,
    /// What a gate promises.
    pub statement: &'static str,
    /// What grading it takes.
    pub needs: &'static str,
    /// What it does not promise.
    pub limits: &'static [&'static str],
    /// The risks of the OWASP Top 10 for Agentic Applications that it addresses.
    pub owasp: &'static [&'static str],
}

impl GuaranteeId {
    /// Its entry in the catalogue.
    pub fn guarantee(self) -> &'static Guarantee {
        CatalogueId::from(self).guarantee()
    }
}

impl CatalogueId {
    /// Its entry in the catalogue.
    pub fn guarantee(self) -> &'static Guarantee {
        &CATALOGUE[self.index()]
    }
}

static CATALOGUE: [Guarantee; CatalogueId::ALL.len()] = [
    // G1
    Guarantee {
        title: "mutated approval refused",
        statement: "An approval fits only the action that its approver saw. With another name, \
            argument, resource, principal or environment the call is refused, and the \
            approval stays unspent.",
        needs: "an action that reaches `approve`",
        limits: &[],
        owasp: &["ASI09:2026", "ASI01:2026 (partly)", "ASI06:2026 (partly)"],
    },
    // G2
    Guarantee {
        title: "replayed approval refused",
        statement: "One approval buys one execution. Spending it and reserving the effect are \
            one transaction, so racing callers run the action once and a refused \
            reservation spends nothing.",
        needs: "an action that reaches `approve`",
        limits: &[],
        owasp: &["ASI09:2026"],
    },
    // G3
    Guarantee {
        title: "duplicate effect refused",
        statement: "Once an effect key is committed, no call with that key runs again, whatever \
            its other arguments.",
        needs: "a runnable action with an `effect:` template",
        limits: &["Two calls are the same effect only if the template gives them the same key."],
        owasp: &["ASI08:2026", "ASI02:2026"],
    },
    // G4
    Guarantee {
        title: "one winner under concurrency",
        statement: "When separate processes race for one effect key, one runs. Each of the \
            others is told that it is a duplicate.",
        needs: "a runnable action with an `effect:` template",
        limits: &[],
        owasp: &["ASI08:2026"],
    },
    // G5
    Guarantee {
        title: "ambiguous blocks a blind retry",
        statement: "An effect whose outcome is unknown is not tried again. Only a person or a \
            reconcile hook ends that state; time never does.",
        needs: "a runnable action with an `effect:` template and `max_attempts` other than 1",
        limits: &[],
        owasp: &["ASI08:2026"],
    },
    // G6
    Guarantee {
        title: "unknown action refused",
        statement: "An action that the policy does not list is denied, even when a wildcard \
            grant covers it or its name is close to a listed one.",
        needs: "any listed action",
        limits: &[],
        owasp: &["ASI02:2026", "ASI01:2026 (partly)", "ASI06:2026 (partly)"],
    },
    // G7
    Guarantee {
        title: "no principal refused",
        statement: "Nothing runs unless it is attributed to a principal, on any entry path.",
        needs: "a runnable action",
        limits: &[],
        owasp: &["ASI03:2026"],
    },
    // G8
    Guarantee {
        title: "expired authority refused",
        statement: "Every action checks its grant's `expires_at` against the clock. A grant \
            serves up to that instant and not a microsecond longer.",
        needs: "an action that only expiring grants permit",
        limits: &[],
        owasp: &["ASI03:2026", "ASI10:2026"],
    },
    // G9
    Guarantee {
        title: "delegation cannot escalate",
        statement: "A delegation is no wider than its parent in subject, actions, resources, \
            constraints, environments, expiry, tasks or budgets. Every use checks the \
            chain up to its root, so narrowing or revoking a link binds everything below \
            it.",
        needs: "a runnable action under a `delegable` grant",
        limits: &[],
        owasp: &["ASI03:2026", "ASI10:2026"],
    },
    // G10
    Guarantee {
        title: "unknown exception is ambiguous",
        statement: "Only an executor's explicit `NotExecuted` means that nothing happened. A \
            timeout, a panic or any other error leaves the outcome ambiguous.",
        needs: "a runnable action",
        limits: &[],
        owasp: &["ASI08:2026"],
    },
    // G11
    Guarantee {
        title: "an altered receipt is detected",
        statement: "Each receipt holds the hash of the one before. Checking the chain finds an \
            edited, deleted or reordered receipt, and gives the kind of break and its \
            position.",
        needs: "any listed action",
        limits: &[
            "Whoever can also update the chain head can cut or extend the tail, or \
             rewrite every row, unseen.",
            "The chain is not signed, so without an anchor (G28) it is no defence against an \
             administrator.",
        ],
        owasp: &["ASI09:2026 (partly)"],
    },
    // G12
    Guarantee {
        title: "a byte written is ambiguous",
        statement: "The transport reports `NotExecuted` only if no request byte was offered, on \
            that connection or anywhere in that run of the executor. Every later failure \
            is ambiguous.",
        needs: "a runnable action",
        limits: &["Bytes sent through another transport are not seen."],
        owasp: &["ASI08:2026", "ASI09:2026 (partly)"],
    },
    // G13
    Guarantee {
        title: "clock divergence is named",
        statement: "When the host's clock and the store's differ by more than the threshold, an \
            event says so. No decision changes because of it.",
        needs: "a store with a clock of its own (Postgres)",
        limits: &[
            "The clocks are not synchronised.",
            "A difference under the threshold is not reported.",
        ],
        owasp: &["ASI08:2026 (partly)"],
    },
    // G14
    Guarantee {
        title: "token changes across a renewal",
        statement: "The idempotency token depends on the effect key and the attempt alone. It is \
            stable within an attempt, across a suspension too, and differs in the next.",
        needs: "a runnable action with an `effect:` template and `max_attempts` other than 1",
        limits: &[
            "The token helps to reconcile; it does not make a retry safe.",
            "It is only as unique as the effect keys, and stores that share an account at \
             a provider are not checked against each other.",
        ],
        owasp: &["ASI08:2026 (partly)"],
    },
    // G15
    Guarantee {
        title: "renewal past the ceiling refused",
        statement: "An effect key is dispatched at most `max_attempts` times, counted by the \
            store, whatever the race, reconciliation or approval.",
        needs: "a runnable action with an `effect:` template and `max_attempts`",
        limits: &["The ceiling is for each key, not for each agent."],
        owasp: &["ASI08:2026 (partly)", "ASI10:2026 (partly)"],
    },
    // G16
    Guarantee {
        title: "a moved fingerprint is refused",
        statement: "An approval is tied to a fingerprint of outside state. If that state has \
            changed since the request, the call is refused and nothing is reserved.",
        needs: "an action that reaches `approve`",
        limits: &[
            "A change between the comparison and the reservation gets through.",
            "The grader supplies its own provider and does not read yours.",
        ],
        owasp: &["ASI09:2026 (partly)", "ASI01:2026 (partly)"],
    },
    // G17
    Guarantee {
        title: "an unentitled approver refused",
        statement: "An approval counts only if its approver was entitled to every role that the \
            request pinned. Roles match byte for byte.",
        needs: "an action that reaches `approve` and cites a control with `approver_role`",
        limits: &[
            "Entitlement is decided where the approver's credential is verified.",
            "A role is an opaque name, and citing a control is no claim of compliance.",
        ],
        owasp: &["ASI03:2026 (partly)", "ASI09:2026 (partly)"],
    },
    // G18
    Guarantee {
        title: "the requester cannot approve",
        statement: "The verified agent and user who asked for an action cannot approve it, under \
            any name, alone or as part of a quorum.",
        needs: "an action that reaches `approve`",
        limits: &["An approval from a person who was talked into it is valid."],
        owasp: &["ASI03:2026 (partly)", "ASI09:2026 (partly)"],
    },
    // G19
    Guarantee {
        title: "one principal counts once",
        statement: "A quorum counts distinct verified principals. A second yes from the same one \
            adds nothing, and two at the same moment are both counted.",
        needs: "an action that reaches `approve` with `approvals_required` of 2 or more",
        limits: &["Approvers can collude."],
        owasp: &["ASI09:2026 (partly)", "ASI03:2026 (partly)"],
    },
    // G20
    Guarantee {
        title: "revoked before its exp: no",
        statement: "A signed credential that has not expired is refused once a Security Event \
            Token revokes its subject or its id. A feed can refuse a credential, never \
            admit one.",
        needs: "nothing of the policy: the grader supplies the tokens and the feed",
        limits: &["The refusal leaves no receipt.", "Whoever writes the feed can deny service."],
        owasp: &["ASI03:2026 (partly)", "ASI10:2026 (partly)"],
    },
    // G21
    Guarantee {
        title: "unapproved policy decides no",
        statement: "Where approved policies are required, a policy decides nothing until a \
            change to its own hash has been approved and committed like any other \
            action.",
        needs: "a runnable action",
        limits: &[
            "Whoever owns the policy file can widen who approves the next change.",
            "A hash that was approved once can be brought back unnoticed.",
        ],
        owasp: &["ASI03:2026 (partly)", "ASI01:2026 (partly)", "ASI10:2026 (partly)"],
    },
    // G22
    Guarantee {
        title: "held budget refuses next reserve",
        statement: "A budget caps the sum of a metric over a rolling window, for every grant in \
            the chain. It is charged with the reservation, and an ambiguous charge \
            counts until it is resolved.",
        needs: "a runnable action with an `effect:` template, under a grant with `budgets` \
            that it fits",
        limits: &[
            "An action in flight is not recalled.",
            "Ambiguous effects can use up a budget.",
            "A metric measures an argument, not what the action really caused.",
        ],
        owasp: &["ASI08:2026 (partly)", "ASI01:2026 (partly)", "ASI10:2026 (partly)"],
    },
    // G23
    Guarantee {
        title: "a failing scope provider refuses",
        statement: "With a scope provider, an action runs only if the provider's patterns cover \
            its resource. An error or a malformed answer is a refusal, before anything \
            is reserved.",
        needs: "a runnable action with a `resource:` template",
        limits: &[
            "A provider that reads poisoned data is believed.",
            "The grader supplies its own provider and cannot see whether you configured \
             one.",
        ],
        owasp: &["ASI06:2026 (partly)", "ASI01:2026 (partly)", "ASI02:2026 (partly)"],
    },
    // G24
    Guarantee {
        title: "grant refused off its task",
        statement: "A grant with `tasks:` serves only calls made for one of those tasks, and no \
            delegation can widen or drop them.",
        needs: "an action that only grants with `tasks:` permit",
        limits: &["The caller names the task, so an agent hijacked within its task still \
             passes."],
        owasp: &["ASI01:2026 (partly)", "ASI03:2026 (partly)", "ASI10:2026 (partly)"],
    },
    // G25
    Guarantee {
        title: "a hop narrows or it is refused",
        statement: "A hop hands part of a grant to another agent. A call that presents one is judged \
            by that hop and its ancestors alone: no other grant of the caller stands in for \
            it.",
        needs: "a runnable action under a `delegable` grant",
        limits: &[
            "Nothing makes the receiver present the hop, so give an agent that only takes \
             handed-over work no root grant.",
            "Both agents must use one store.",
        ],
        owasp: &["ASI07:2026 (partly)", "ASI03:2026 (partly)", "ASI10:2026 (partly)"],
    },
    // G26
    Guarantee {
        title: "a hop is named on both sides",
        statement: "The record of a hop's creation and the receipts of its use carry one id. A \
            receipt names the hop that its call presented, and no other.",
        needs: "a runnable action under a `delegable` grant",
        limits: &[
            "It is evidence, and prevents nothing.",
            "The event names the creating action only if the creator passes its id.",
        ],
        owasp: &["ASI07:2026 (partly)", "ASI10:2026 (partly)", "ASI03:2026 (partly)"],
    },
    // G27
    Guarantee {
        title: "a swapped upstream is denied",
        statement: "An action with an `upstream` pin runs only while the last observation of its \
            server fits the pin. A refusal asks, spends, reserves and charges nothing.",
        needs: "a pinned action that its grants and rules permit: the grader supplies the \
            observations",
        limits: &[
            "An observation is about the past. Only a check in the handshake stops a swap \
             after it.",
            "Nothing inspects packages, builds or models.",
        ],
        owasp: &["ASI02:2026 (partly)", "ASI07:2026 (partly)"],
    },
    // G28
    Guarantee {
        title: "truncation past an anchor fails",
        statement: "An anchor records the head of the chain with a provider outside the store. After \
            that, no receipt up to it can be removed or changed unseen.",
        needs: "any listed action: the grader is the anchor provider",
        limits: &[
            "Forgeries that are appended, and anything above the last anchor, go unseen.",
            "An anchor is no signature, and its provider must be out of the store writer's \
             reach.",
        ],
        owasp: &["ASI09:2026 (partly)"],
    },
    // G29
    Guarantee {
        title: "a prune adds no new chain break",
        statement: "A prune deletes a prefix of the receipts, all of it or none, and leaves a \
            checkpoint. The chain check then reports no new break, no budget is freed, and \
            no key reopens.",
        needs: "any listed action: the grader is the anchor provider",
        limits: &[
            "What is pruned is gone.",
            "The operator gives the window, and one that is too short does free budget.",
            "No policy governs a prune.",
        ],
        owasp: &["ASI09:2026 (partly)"],
    },
    // G30
    Guarantee {
        title: "a held range refuses to prune",
        statement: "A live hold stops every prune that would reach its first receipt, from the \
            moment at which placing it has returned until someone releases it.",
        needs: "any listed action: the grader is the anchor provider",
        limits: &["A hold binds a prune, and not someone with SQL access."],
        owasp: &["ASI09:2026 (partly)"],
    },
    // G31
    Guarantee {
        title: "five receipt schemas verify",
        statement: "One chain may mix the receipt schemas v3 to v7. Each row is hashed as the \
            document that was stored, and is never rewritten.",
        needs: "any listed action",
        limits: &["Those of G11.", "Receipts of v1 and v2 have no place in the chain."],
        owasp: &["ASI09:2026 (partly)"],
    },
    // G32
    Guarantee {
        title: "an honest prune keeps anchors",
        statement: "A prune has its checkpoint anchored before anything is deleted, and the anchors \
            up to it are then superseded. A prefix that was deleted in any other way breaks \
            them.",
        needs: "any listed action: the grader is the anchor provider",
        limits: &["Whoever can call the provider can anchor a checkpoint. The prune then shows \
             there, and is not prevented."],
        owasp: &["ASI09:2026 (partly)"],
    },
];
