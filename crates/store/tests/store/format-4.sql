CREATE TABLE approvals (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE makers (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE editions (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE allow_lists (id TEXT PRIMARY KEY, record TEXT NOT NULL);

-- Each node's latest, by the node's id. It is never loaded into the state.
CREATE TABLE evidence (id TEXT PRIMARY KEY, record TEXT NOT NULL);

-- Whoever subscribed to every event hears of alarms too.
UPDATE subscriptions SET record = REPLACE(
    record,
    '"events":["start","before-end","end","degraded","healed","idle","recalled"]',
    '"events":["start","before-end","end","degraded","healed","idle","recalled","alarm","all-clear"]'
);
-- Rows.
INSERT INTO approvals VALUES ('01900000-0000-7000-8000-000090000001', '{"id":"01900000-0000-7000-8000-000090000001","model":"Acme R1","name":"bios-2.4","variant":{"name":"bios-2.4","measurements":[],"left_out":{}},"uncertified":true,"by":"ada","at":"2027-01-01T00:00:00Z"}');
INSERT INTO makers VALUES ('01900000-0000-7000-8000-000091000001', '{"id":"01900000-0000-7000-8000-000091000001","subject":"Acme TPM CA","sha256":"00ff","pem":"-----BEGIN CERTIFICATE-----","by":"ada","at":"2027-01-01T00:00:00Z"}');
INSERT INTO editions VALUES ('00000000-0000-0000-0000-000000000000', '{"id":"00000000-0000-0000-0000-000000000000","number":2}');
INSERT INTO allow_lists VALUES ('01900000-0000-7000-8000-000092000001', '{"id":"01900000-0000-7000-8000-000092000001","text":"exclude /srv"}');
INSERT INTO evidence VALUES ('01900000-0000-7000-8000-000093000001', '{"format":1}');
