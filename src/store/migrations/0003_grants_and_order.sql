-- What a job needs of the configuration: its pool's url and its caller's grants. NULL in a job
-- that an earlier version accepted.
ALTER TABLE jobs ADD COLUMN needs TEXT;
-- Whether the job has rows in job_records.
ALTER TABLE jobs ADD COLUMN has_records BIGINT NOT NULL DEFAULT 0;

-- The url that each pool had when this store first met it, which is that of its jobs without needs.
CREATE TABLE first_urls (
    pool TEXT PRIMARY KEY,
    url  TEXT NOT NULL
);

-- The records that a ticket writes. It waits while an earlier ticket for one of them is unfinished.
CREATE TABLE job_records (
    job        BIGINT NOT NULL,
    record     BIGINT NOT NULL,
    unfinished BIGINT NOT NULL,
    PRIMARY KEY (job, record)
);
CREATE INDEX job_records_in_order ON job_records (record, unfinished, job);

-- For how many milliseconds the holder may keep the slot, whatever the wall clock does meanwhile.
ALTER TABLE slots ADD COLUMN hold BIGINT NOT NULL DEFAULT 0;

-- The bytes of the bodies of its items' answers.
ALTER TABLE jobs ADD COLUMN answer_bytes BIGINT NOT NULL DEFAULT 0;

-- A job's secret follows from this key, so a wrong one is known without a query. The jobs up to
-- last_random were accepted by an earlier version, and have random secrets.
CREATE TABLE ticket_key (
    material    TEXT NOT NULL,
    last_random BIGINT NOT NULL
);
INSERT INTO ticket_key SELECT CAST(gen_random_uuid() AS TEXT), COALESCE((SELECT MAX(seq) FROM jobs), 0);
