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
-- Rows.
INSERT INTO scans VALUES ('01900000-0000-7000-8000-0000a0000001', '{"id":"01900000-0000-7000-8000-0000a0000001","project":"01900000-0000-7000-8000-000001000001","disk":"01900000-0000-7000-8000-000008000001","plan":"01900000-0000-7000-8000-0000a3000001","requested":"2027-01-01T00:00:00Z","step":{"is":"waiting","turn":3}}');
INSERT INTO scans VALUES ('01900000-0000-7000-8000-0000a0000002', '{"id":"01900000-0000-7000-8000-0000a0000002","project":"01900000-0000-7000-8000-000001000001","disk":"01900000-0000-7000-8000-000008000001","plan":"01900000-0000-7000-8000-0000a3000001","requested":"2027-01-01T00:00:00Z","step":{"is":"running","provisioner":"01900000-0000-7000-8000-000083000001","deadline":"2027-01-01T01:00:00Z"}}');
INSERT INTO scans VALUES ('01900000-0000-7000-8000-0000a0000003', '{"id":"01900000-0000-7000-8000-0000a0000003","project":"01900000-0000-7000-8000-000001000001","disk":"01900000-0000-7000-8000-000008000001","plan":"01900000-0000-7000-8000-0000a3000001","requested":"2027-01-01T00:00:00Z","step":{"is":"failed","reason":"the store failed"}}');
INSERT INTO scan_schedules VALUES ('01900000-0000-7000-8000-0000a1000001', '{"id":"01900000-0000-7000-8000-0000a1000001","name":"nightly","project":"01900000-0000-7000-8000-000001000001","disk":"01900000-0000-7000-8000-000008000001","every_s":86400,"next":"2027-01-01T00:30:00Z","plan":"01900000-0000-7000-8000-0000a3000001","checks":["packages","changes"],"since":"last-scan"}');
INSERT INTO feeds VALUES ('01900000-0000-7000-8000-0000a2000001', '{"id":"01900000-0000-7000-8000-0000a2000001","summary":{"release":"Debian:12","advisories":2,"newest":"2026-12-31T00:00:00Z"}}');
INSERT INTO notices VALUES ('01900000-0000-7000-8000-0000a4000001', '{"id":"01900000-0000-7000-8000-0000a4000001","subscription":"01900000-0000-7000-8000-00002c000001","at":"2027-01-01T00:00:00Z","event":"first-scan","detail":"findings: 1","disk":"01900000-0000-7000-8000-000008000001","disk_name":"web","kind":"volume","more":2}');
INSERT INTO scan_plans VALUES ('01900000-0000-7000-8000-0000a3000001', '{"plan":{"checks":["packages","changes"],"rules":[{"name":"own.toml","text":""}],"yara":[]},"since":"last-scan","key":"00ff"}');
INSERT INTO scan_results VALUES ('01900000-0000-7000-8000-000001000001', '01900000-0000-7000-8000-000008000001', '01900000-0000-7000-8000-0000a0000000', 'Debian:12', '', '{"scanned_at":"2027-01-01T00:00:00Z","checks":["malware"],"system":"Debian 12","packages":1,"vulnerabilities":1,"findings":1,"worst":"high","gaps":1}', ' CVE-2020-1 ', '{"scanned_at":"2027-01-01T00:00:00Z","observed":{"checks":["malware"],"distribution":null,"packages":[],"findings":[{"check":"malware","rule":"odd","subject":"/x","path":"/x","severity":"high","message":"It is odd."}],"allowed":0,"not_scanned":[{"check":"malware","reason":"unreadable"}],"files":1,"read_bytes":2},"earlier":{"checks":["packages"],"distribution":{"id":"debian","version":"12","name":"Debian 12"},"packages":[{"name":"libssl3","version":"3.0.9-1","architecture":"amd64","manager":"dpkg","source":"openssl","source_version":"3.0.9-1"}],"findings":[],"allowed":0,"not_scanned":[],"files":0,"read_bytes":0},"known":{"findings":{"15684375354543344315":["malware",7223021972844877538]},"vulnerabilities":[3321711446532433416],"gaps":{"15969601871344381447":"malware"}}}');
