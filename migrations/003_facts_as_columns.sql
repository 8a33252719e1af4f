-- What queries ask of a job has columns of its own, so that `status` and `notes` are only text to the database.

-- It has yet to read the uploads and jobs that its spec names.
ALTER TABLE jobs ADD COLUMN needs_inputs INTEGER NOT NULL DEFAULT 0;
-- How many results have been put in place.
ALTER TABLE jobs ADD COLUMN results INTEGER NOT NULL DEFAULT 0;

UPDATE jobs SET
    needs_inputs = (json_type(status, '$.plan') IS 'null'
                    AND (state IN ('preparing', 'paused') OR json_extract(status, '$.error.code') IS 'io_error')),
    results = coalesce(json_extract(notes, '$.results'), 0)
WHERE json_valid(status) AND json_valid(notes); -- a damaged row must not keep the other jobs from opening
