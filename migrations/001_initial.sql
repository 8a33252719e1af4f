CREATE TABLE jobs (
    number INTEGER PRIMARY KEY AUTOINCREMENT, -- order of submission; never reused
    id TEXT NOT NULL UNIQUE,
    state TEXT NOT NULL,
    has_artifacts INTEGER NOT NULL DEFAULT 0,
    export_step INTEGER NOT NULL DEFAULT -1, -- the checkpoint being exported
    best_step INTEGER NOT NULL DEFAULT -1,   -- the checkpoint with the best evaluation
    status TEXT NOT NULL,                    -- JSON: the job as served, less its spec and what is live
    notes TEXT NOT NULL                      -- JSON: what the supervisor remembers between attempts
);
CREATE INDEX jobs_by_state ON jobs (state, number);
CREATE INDEX jobs_exporting ON jobs (number) WHERE export_step >= 0;

-- Apart from jobs, whose rows are rewritten many times a second. The columns before the spec are the queue's ticket.
CREATE TABLE specs (
    job INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    priority INTEGER NOT NULL,
    device INTEGER NOT NULL,
    workers INTEGER NOT NULL,
    gpus INTEGER NOT NULL,
    spec TEXT NOT NULL
);

CREATE TABLE metadata (
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    PRIMARY KEY (key, value, job)
) WITHOUT ROWID;
CREATE INDEX metadata_by_job ON metadata (job);

CREATE TABLE idempotency_keys (
    job INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    key TEXT NOT NULL UNIQUE,
    fingerprint INTEGER NOT NULL -- of the body that was submitted
);

-- The uploads and earlier jobs that a job's spec names.
CREATE TABLE uses (
    source TEXT NOT NULL,
    step INTEGER NOT NULL, -- a checkpoint of the source, or -1
    job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    PRIMARY KEY (source, step, job)
) WITHOUT ROWID;
CREATE INDEX uses_by_job ON uses (job);

-- No foreign key: a long history is removed in pieces, after its job (see deleted_jobs).
CREATE TABLE records (
    job INTEGER NOT NULL,
    id INTEGER NOT NULL,
    kind INTEGER NOT NULL, -- 1 metrics, 2 evaluation, 4 event, 8 checkpoint
    step INTEGER NOT NULL,
    type TEXT NOT NULL,
    json TEXT NOT NULL,
    PRIMARY KEY (job, id)
) WITHOUT ROWID;
CREATE INDEX metrics_by_step ON records (job, step) WHERE kind = 1;
CREATE INDEX others_by_kind ON records (job, kind, id) WHERE kind <> 1;

-- The checkpoints that still exist.
CREATE TABLE checkpoints (
    job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    step INTEGER NOT NULL,
    record INTEGER NOT NULL,
    recovery INTEGER NOT NULL,
    snapshot TEXT NOT NULL, -- JSON: what going back to this checkpoint restores in the job's status
    PRIMARY KEY (job, step)
) WITHOUT ROWID;
CREATE INDEX checkpoints_by_record ON checkpoints (job, record);

-- Jobs whose folders and records have yet to be removed.
CREATE TABLE deleted_jobs (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL
);

CREATE TABLE files (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    filename TEXT NOT NULL,
    purpose TEXT NOT NULL,
    expires_at INTEGER,
    json TEXT NOT NULL
);
CREATE INDEX files_by_purpose ON files (purpose, number);
CREATE INDEX files_by_expiry ON files (expires_at) WHERE expires_at IS NOT NULL;
