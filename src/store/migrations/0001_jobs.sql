-- Written for PostgreSQL; sql.rs respells it for SQLite. Times are Unix milliseconds.

CREATE TABLE replicas (
    id      BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name    TEXT NOT NULL,
    started BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    -- Tells a replica that lost its connection during COMMIT whether the commit took effect.
    commits BIGINT NOT NULL DEFAULT 0
);

CREATE TABLE jobs (
    seq           BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    nonce         BIGINT NOT NULL DEFAULT 0,
    secret        TEXT NOT NULL DEFAULT '',
    caller        TEXT NOT NULL DEFAULT '',
    pool          TEXT NOT NULL DEFAULT '',
    kind          TEXT NOT NULL DEFAULT 'call',
    phase         TEXT NOT NULL,
    owner         BIGINT,
    halt          TEXT NOT NULL DEFAULT 'none',
    on_crash      TEXT NOT NULL DEFAULT 'give_up',
    on_error      TEXT NOT NULL DEFAULT 'continue',
    -- A retry opens a new round, which voids the failed and skipped items of earlier ones.
    round         BIGINT NOT NULL DEFAULT 0,
    unknown_round BIGINT NOT NULL DEFAULT 0,
    total         BIGINT NOT NULL DEFAULT 0,
    sending       BIGINT NOT NULL DEFAULT 0,
    succeeded     BIGINT NOT NULL DEFAULT 0,
    failed        BIGINT NOT NULL DEFAULT 0,
    unknown       BIGINT NOT NULL DEFAULT 0,
    skipped       BIGINT NOT NULL DEFAULT 0,
    created       BIGINT NOT NULL,
    finished      BIGINT,
    key_hash      BYTEA,
    fingerprint   BYTEA,
    input_size    BIGINT NOT NULL DEFAULT 0,
    -- An input too large for the row lies in chunks, under the number of the draft that wrote it.
    input_draft   BIGINT,
    request       BYTEA,
    input         BYTEA
);

CREATE UNIQUE INDEX jobs_by_key ON jobs (key_hash) WHERE key_hash IS NOT NULL;
CREATE INDEX jobs_by_caller ON jobs (caller, seq);
CREATE INDEX jobs_by_lane ON jobs (pool, caller, kind, seq) WHERE phase = 'queued';
CREATE INDEX jobs_by_owner ON jobs (owner) WHERE owner IS NOT NULL;
CREATE INDEX jobs_unfinished ON jobs (pool, phase, seq) WHERE finished IS NULL;
CREATE INDEX jobs_finished ON jobs (finished) WHERE finished IS NOT NULL;

-- An item gets its row when it starts, so accepting, cancelling and retrying touch no item.
CREATE TABLE items (
    job     BIGINT NOT NULL,
    idx     BIGINT NOT NULL,
    round   BIGINT NOT NULL,
    state   TEXT NOT NULL,
    status  BIGINT,
    size    BIGINT,
    headers BYTEA,
    body    BYTEA,
    PRIMARY KEY (job, idx)
);

CREATE INDEX items_by_state ON items (job, state, idx) WHERE state <> 'succeeded';

-- Large inputs (idx -1) and large answers.
CREATE TABLE chunks (
    job   BIGINT NOT NULL,
    idx   BIGINT NOT NULL,
    start BIGINT NOT NULL,
    data  BYTEA NOT NULL,
    PRIMARY KEY (job, idx, start)
);

-- The one call that a serial pool may have upstream, and who is next in line for it.
CREATE TABLE slots (
    pool         TEXT PRIMARY KEY,
    holder       BIGINT NOT NULL DEFAULT 0,
    held_until   BIGINT NOT NULL DEFAULT 0,
    waiter       BIGINT NOT NULL DEFAULT 0,
    waiter_until BIGINT NOT NULL DEFAULT 0
);
