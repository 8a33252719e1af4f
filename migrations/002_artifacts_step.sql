-- The step whose weights the artifacts hold. It outlasts has_artifacts while an export is pending, in case that fails.
ALTER TABLE jobs ADD COLUMN artifacts_step INTEGER NOT NULL DEFAULT -1;

-- For earlier jobs it is in the events: the last export that succeeded, unless the job itself succeeded after that.
UPDATE jobs SET artifacts_step = coalesce(
    (SELECT CASE type WHEN 'export' THEN json_extract(json, '$.data.step') END FROM records
     WHERE job = number AND kind = 4 AND kind <> 1
       AND (type = 'export' AND json_type(json, '$.data.error') = 'null'
            OR type = 'state' AND json_extract(json, '$.data.state') = 'succeeded')
     ORDER BY id DESC LIMIT 1),
    (SELECT best_step FROM specs
     WHERE job = number AND best_step > 0 AND json_extract(spec, '$.args.load_best_model_at_end')
       AND json_extract(status, '$.warnings') NOT LIKE '%is damaged, so the result is the last step%'),
    json_extract(status, '$.progress.step'))
WHERE json_extract(status, '$.kind') = 'train' AND (has_artifacts OR export_step >= 0);
