CREATE TABLE maintenance (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE resources (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE policies (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE subscriptions (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE notices (id TEXT PRIMARY KEY, record TEXT NOT NULL);

-- In seconds. A row from before this column counts as ending last, so that no report misses it.
ALTER TABLE past_leases ADD COLUMN ends BIGINT NOT NULL DEFAULT 9223372036854775807;
CREATE INDEX past_leases_by_end ON past_leases (ends, id);
