CREATE TABLE scans (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE scan_schedules (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE feeds (id TEXT PRIMARY KEY, record TEXT NOT NULL);

-- These three are never loaded into the state. SQLite keeps bytes as they are in a column of any type.
CREATE TABLE scan_plans (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE feed_contents (id TEXT PRIMARY KEY, content BYTEA NOT NULL);
CREATE TABLE scan_results (
    project TEXT NOT NULL,
    disk TEXT NOT NULL,
    scan TEXT NOT NULL,
    release_name TEXT NOT NULL, -- empty for an unknown system
    feed TEXT NOT NULL, -- what it was last matched against; empty if there was none
    summary TEXT NOT NULL,
    advisories TEXT NOT NULL, -- each with a space on both sides; empty if it was not matched
    record TEXT NOT NULL,
    PRIMARY KEY (project, disk)
);
CREATE INDEX scan_results_by_disk ON scan_results (disk);
CREATE INDEX scan_results_by_scan ON scan_results (scan);
CREATE INDEX scan_results_by_release ON scan_results (release_name, feed);

-- Whoever subscribed to every event hears of scans too.
UPDATE subscriptions SET record = REPLACE(
    record,
    '"events":["start","before-end","end","degraded","healed","idle","recalled","alarm","all-clear"]',
    '"events":["start","before-end","end","degraded","healed","idle","recalled","alarm","all-clear","first-scan","finding","vulnerability","not-scanned"]'
);
