-- How many upstream calls the job has sent, and what last went wrong.
ALTER TABLE jobs ADD COLUMN attempts BIGINT NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN last_error TEXT;

-- Finds the jobs that went wrong, however many have succeeded since.
CREATE INDEX jobs_unsuccessful ON jobs (kind, finished) WHERE phase = 'finished' AND succeeded < total;

-- The items that a crash or a restore has made unknown, until a replica has logged them.
CREATE TABLE unreported (
    job   BIGINT PRIMARY KEY,
    items BIGINT NOT NULL
);

-- What each caller has sent upstream in a day, which is counted from 1970 in UTC.
CREATE TABLE operations (
    day    BIGINT NOT NULL,
    caller TEXT NOT NULL,
    sent   BIGINT NOT NULL,
    PRIMARY KEY (day, caller)
);
