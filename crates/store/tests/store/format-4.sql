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
INSERT INTO leases VALUES ('01900000-0000-7000-8000-000092000001', '{"id":"01900000-0000-7000-8000-000092000001","name":"guarded","project":"01900000-0000-7000-8000-000001000001","project_name":"physics","start":"2027-01-01T00:00:00Z","end":"2027-01-02T00:00:00Z","phase":"pending","groups":[{"choice":{"by":"name"},"nodes":[{"id":"01900000-0000-7000-8000-000005000001","name":"n1"}]}],"boot":null,"created":"2027-01-01T00:00:00Z","attest":true,"safeguards":{"payload":"00ff","disk_key":"00fe","wireguard":true,"watch":true,"cut_off":true}}');
INSERT INTO machines VALUES ('01900000-0000-7000-8000-000094000001', '{"id":"01900000-0000-7000-8000-000094000001","phase":{"is":"unmanaged","disabled":true},"lease":null,"attachments":[],"wiring":{"generation":0,"unconfirmed":[],"failure":null,"carried":[]},"power":{"generation":0,"order":null,"seen":null,"failure":null},"boot_device":"network","boot":{"export":"01900000-0000-7000-8000-000009000001","step":"idle","retried":false},"boot_failure":null,"wake":null,"cut_off":"until_off","upkeep":{"judgement":{"at":"2027-01-01T00:00:00Z","verdict":{"is":"passed","variant":"bios-2.4"},"approval":"01900000-0000-7000-8000-000090000001"},"cleared_for":"01900000-0000-7000-8000-000092000001","owes_proof":true}}');
INSERT INTO berths VALUES ('01900000-0000-7000-8000-000095000001', '{"id":"01900000-0000-7000-8000-000095000001","node":"01900000-0000-7000-8000-000082000001","node_name":"n10","vlan":150,"provisioner":"01900000-0000-7000-8000-000083000001","step":"working","served":true,"failure":null,"erase":true,"boot_menu":{"order":[1],"entries":{"Boot0001":"00"}},"known_disks":["d1"],"awaits_lldp":false,"started":"2027-01-01T00:00:00Z","scrutiny":{"expected":{"tpm":"00ff","model":"Acme R1"},"examined":true,"passed":false,"claims":{"hardware":{"model":"R1"},"erased":[],"discovered":true},"disks_before":{"is":"kept"}}}');
INSERT INTO exports VALUES ('01900000-0000-7000-8000-000096000001', '{"id":"01900000-0000-7000-8000-000096000001","volume":"01900000-0000-7000-8000-000008000001","project":"01900000-0000-7000-8000-000001000001","state":"opening","failure":"no leg","place":{"at":"node","node":"01900000-0000-7000-8000-000005000001","node_name":"n1","mac":"52:54:00:00:00:01","vlan":100,"host":3,"netboot":true,"attempt":1,"seed":{"ssh_keys":["ssh-ed25519 AAAA me"],"user_data":"00ff"},"guard":{"lease":"01900000-0000-7000-8000-000092000001","expected":{"tpm":"00ff","model":"Acme R1"},"safeguards":{"payload":"00ff","disk_key":"00fe","wireguard":true,"watch":true,"cut_off":true},"image":"01900000-0000-7000-8000-000008000001","run":{"record":"r","standing":{"is":"failed","reason":"not_allowed","message":"/tmp/x"},"since":"2027-01-01T00:00:00Z","epoch":1,"alarmed":true,"stopping":false}}}}');
INSERT INTO projects VALUES ('01900000-0000-7000-8000-000097000001', '{"id":"01900000-0000-7000-8000-000097000001","name":"wary","description":"Gr\u00f6\u00dfe ''quoted'' $1","boot_network":"01900000-0000-7000-8000-000007000000","created":"2027-01-01T00:00:00Z","turn_downs":[{"at":"2027-01-01T00:00:00Z","node":"n1","reason":"odd"}]}');
