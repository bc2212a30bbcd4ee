# What the Python package 0.12 fails, on SQLite and on Postgres.
G22/ambiguous-outlasts-window: an unresolved charge leaves its budget when the window passes
G23/keyless: an allowed action with no effect key skips the scope provider
G23/waiting: after waiting for approval, the call goes on without its scope provider
