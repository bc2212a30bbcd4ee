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

# With --catalogue v7.
G25/waiting: after waiting for approval, the call goes on without its hop
G26/nested: a receipt takes its hop from a call that its executor made
G27/certificate-file: a pin of tls_cert_file alone passes, whatever was observed
G27/resumed: a resumed call is checked against no pin
G28/edited: the check of the anchors believes the hash column
G28/unlisted: an anchor that the provider does not list is ignored
G29/window-edge: a prune deletes a charge at the very edge of the window, which still counts
G29/racing-retry: on Postgres, a prune deletes the new charge of a key that is retried meanwhile
G30/before-prune: on Postgres, placing a hold drops its lock before the insert
G32/forged-below: a checkpoint that was written by hand passes while no anchor lies at or below it
G32/hides-nothing: a prune removes an edited receipt or a broken anchor, and both checks then pass
