-- What lists select jobs by.
ALTER TABLE specs ADD COLUMN name TEXT;
ALTER TABLE specs ADD COLUMN dry_run INTEGER NOT NULL DEFAULT 0;
ALTER TABLE specs ADD COLUMN generates INTEGER NOT NULL DEFAULT 0; -- its model continues text
ALTER TABLE jobs ADD COLUMN created_at INTEGER NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN finished_at INTEGER NOT NULL DEFAULT 0;

-- A damaged row must not keep the other jobs from opening.
UPDATE specs SET
    name = json_extract(spec, '$.name'),
    dry_run = json_extract(spec, '$.dry_run') IS 1,
    generates = json_extract(spec, '$.command') IS NULL AND json_extract(spec, '$.task') IS NOT 'classification'
WHERE json_valid(spec);
UPDATE jobs SET
    created_at = coalesce(json_extract(status, '$.created_at'), 0),
    finished_at = coalesce(json_extract(status, '$.finished_at'), 0)
WHERE json_valid(status);

CREATE INDEX specs_by_name ON specs (name, job) WHERE name IS NOT NULL;
CREATE INDEX specs_by_dry_run ON specs (dry_run, job);
CREATE INDEX jobs_by_end ON jobs (finished_at) WHERE finished_at > 0;

-- The latest changes of every job's state. Ids have no gaps, so a reader can tell that it has missed some.
CREATE TABLE changes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    type TEXT NOT NULL,
    json TEXT NOT NULL -- an object that lacks only the id
);
CREATE TRIGGER forget_old_changes AFTER INSERT ON changes BEGIN
    DELETE FROM changes WHERE id <= NEW.id - 100000;
END;

-- What webhooks have yet to take. No foreign key: a job's deletion does not take back the news of its end.
CREATE TABLE notifications (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    job INTEGER NOT NULL,
    id TEXT NOT NULL,
    type TEXT NOT NULL,
    receiver TEXT NOT NULL, -- the allowed address that `url` began with
    created_at INTEGER NOT NULL,
    tries INTEGER NOT NULL DEFAULT 0,
    due_ms INTEGER, -- Unix time; null while an earlier one of its job is here
    url TEXT NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX notifications_by_job ON notifications (job, number);
CREATE INDEX notifications_due ON notifications (receiver, due_ms) WHERE due_ms IS NOT NULL;

-- The jobs whose TensorBoard files may lack records. A new edition is written from the beginning.
CREATE TABLE event_files (
    job INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    edition INTEGER NOT NULL
);
