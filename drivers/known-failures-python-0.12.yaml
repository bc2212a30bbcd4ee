# What the Python package 0.12 fails, on SQLite and on Postgres.
G22/ambiguous-outlasts-window: an unresolved charge leaves its budget when the window passes
G23/keyless: an allowed action with no effect key skips the scope provider
G23/waiting: after waiting for approval, the call goes on without its scope provider

# With --explore.
G5/explored/late-success: a success that is reported after its attempt was resolved leaves the key open
G5/explored/stale-finding: what a reconcile hook found out about one attempt frees the next
G5/explored/stale-resume: a suspension that was given up resumes while a later attempt holds its key
G11/explored/nested: a receipt takes its grant, task and scope from a call that its executor made
G14/explored/keyless: a keyless call inside an executor gets that executor's token
G20/further-events: an account-purged event revokes nothing
G22/explored/unresolved-charge: as G22/ambiguous-outlasts-window
G23/explored/keyless: as G23/keyless
G23/explored/waiting: as G23/waiting
G24/explored/waiting: after waiting for approval, the call goes on without its task
