-- What each process holds of the credentials' limits. A row outlives its replica until the windows
-- have freed what that spent.
CREATE TABLE leases (
    holder     BIGINT PRIMARY KEY,
    replica    BIGINT NOT NULL,
    kept_until BIGINT NOT NULL,
    claims     BYTEA NOT NULL
);

-- Each process counts in rows of its own, so none waits for another's lock.
CREATE TABLE quotas (
    period_end BIGINT NOT NULL,
    caller     TEXT NOT NULL,
    counter    BIGINT NOT NULL,
    used       BIGINT NOT NULL,
    PRIMARY KEY (period_end, caller, counter)
);
