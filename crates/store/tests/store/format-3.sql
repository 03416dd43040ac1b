CREATE TABLE accounts (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE markets (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE offers (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE contracts (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE meters (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE titles (id TEXT PRIMARY KEY, record TEXT NOT NULL);

CREATE TABLE past_contracts (
    id TEXT PRIMARY KEY,
    buyer TEXT NOT NULL,
    seller TEXT NOT NULL,
    market TEXT NOT NULL, -- empty under an emergency right
    ends BIGINT NOT NULL, -- in seconds; 0 if it never began
    record TEXT NOT NULL
);
CREATE INDEX past_contracts_by_buyer ON past_contracts (buyer, id);
CREATE INDEX past_contracts_by_seller ON past_contracts (seller, id);
CREATE INDEX past_contracts_by_market ON past_contracts (market, ends, id);

-- Two entries for each movement of credits. An id is the entry's time, moved on where two would be equal.
CREATE TABLE ledger (
    id BIGINT PRIMARY KEY,
    project TEXT NOT NULL, -- the nil UUID for the issuer
    amount BIGINT NOT NULL, -- in millionths of a credit
    record TEXT NOT NULL
);
CREATE INDEX ledger_by_project ON ledger (project, id);
CREATE TABLE berths (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE warm_pools (id TEXT PRIMARY KEY, record TEXT NOT NULL);
-- Rows.
INSERT INTO accounts VALUES ('01900000-0000-7000-8000-000001000001', '{"id":"01900000-0000-7000-8000-000001000001","balance":"97.25","allowance":{"amount":"10","every":"month","up_to":"100","first":"2027-01-01T00:00:00Z","given":1}}');
INSERT INTO accounts VALUES ('00000000-0000-0000-0000-000000000000', '{"id":"00000000-0000-0000-0000-000000000000","balance":"-97.25","allowance":null}');
INSERT INTO markets VALUES ('01900000-0000-7000-8000-000031000001', '{"id":"01900000-0000-7000-8000-000031000001","name":"open","rule":"dynamic","members":["01900000-0000-7000-8000-000001000001"],"every_s":null,"min_price":"1","max_price":"5","max_share":50,"starting_grant":"10","granted":["01900000-0000-7000-8000-000001000001"],"created":"2027-01-01T00:00:00Z"}');
INSERT INTO offers VALUES ('01900000-0000-7000-8000-000032000001', '{"id":"01900000-0000-7000-8000-000032000001","name":"nights","project":"01900000-0000-7000-8000-000030000001","outlet":{"market":"01900000-0000-7000-8000-000031000001"},"choice":{"by":"filter","filter":"cpus >= 2"},"nodes":["01900000-0000-7000-8000-000025000001"],"withheld":{"01900000-0000-7000-8000-000025000001":"2027-01-02T00:00:00Z"},"schedule":{"start":"2027-01-01T00:00:00Z","end":"2027-01-02T00:00:00Z","weekly":{"hours":["mon-fri 19:00-07:00"],"zone":"Europe/Paris"},"except":[{"start":1798761600,"end":1798761660}],"stretches":[{"start":1798761600,"end":1798848000}]},"price":"2.5","audience":["01900000-0000-7000-8000-000001000001"],"longest_s":86400,"terms":{"recall_notice_s":1800,"disks":"erase","cancellation":{"percent":50,"notice_s":3600},"sublet":true},"sublet_of":"01900000-0000-7000-8000-000026000001","open":true,"created":"2027-01-01T00:00:00Z"}');
INSERT INTO offers VALUES ('01900000-0000-7000-8000-000033000001', '{"id":"01900000-0000-7000-8000-000033000001","name":"storm","project":"01900000-0000-7000-8000-000030000001","outlet":{"emergency":{"share":25,"notice_s":600}},"choice":{"by":"name"},"nodes":["01900000-0000-7000-8000-000025000001"],"withheld":{"01900000-0000-7000-8000-000025000001":"2027-01-02T00:00:00Z"},"schedule":{"start":"2027-01-01T00:00:00Z","end":"2027-01-02T00:00:00Z","weekly":{"hours":["mon-fri 19:00-07:00"],"zone":"Europe/Paris"},"except":[{"start":1798761600,"end":1798761660}],"stretches":[{"start":1798761600,"end":1798848000}]},"price":"2.5","audience":["01900000-0000-7000-8000-000001000001"],"longest_s":86400,"terms":{"recall_notice_s":1800,"disks":"erase","cancellation":{"percent":50,"notice_s":3600},"sublet":true},"sublet_of":null,"open":false,"created":"2027-01-01T00:00:00Z"}');
INSERT INTO contracts VALUES ('01900000-0000-7000-8000-000034000001', '{"id":"01900000-0000-7000-8000-000034000001","lease":"01900000-0000-7000-8000-000036000001","offer":"01900000-0000-7000-8000-000032000001","market":"01900000-0000-7000-8000-000031000001","buyer":"01900000-0000-7000-8000-000001000001","seller":"01900000-0000-7000-8000-000030000001","names":{"buyer":"physics","buyer_is_known":true,"seller":"biology","lease":"borrowed","offer":"nights","market":"open","nodes":["n9"],"count":1},"terms":{"recall_notice_s":1800,"disks":"erase","cancellation":{"percent":50,"notice_s":3600},"sublet":true},"tariff":[{"time":{"start":1798761600,"end":1798848000},"price":"2.5","cap":"60"}],"delivered":"2.5","paid":"2.5","fees":"0.25","held":"57.5","next_payment":"2027-01-02T00:00:00Z","created":"2027-01-01T00:00:00Z"}');
INSERT INTO meters VALUES ('01900000-0000-7000-8000-000025000001', '{"id":"01900000-0000-7000-8000-000025000001","contract":"01900000-0000-7000-8000-000034000001","since":1798761600}');
INSERT INTO titles VALUES ('01900000-0000-7000-8000-000035000001', '{"id":"01900000-0000-7000-8000-000035000001","node":"01900000-0000-7000-8000-000025000001","time":{"start":1798761600,"end":1798848000},"contract":"01900000-0000-7000-8000-000034000001","offer":"01900000-0000-7000-8000-000032000001","since":1798761600}');
INSERT INTO leases VALUES ('01900000-0000-7000-8000-000036000001', '{"id":"01900000-0000-7000-8000-000036000001","name":"borrowed","project":"01900000-0000-7000-8000-000001000001","project_name":"physics","start":"2027-02-01T00:00:00Z","end":"2027-02-02T00:00:00Z","phase":"pending","groups":[{"choice":{"by":"name"},"nodes":[{"id":"01900000-0000-7000-8000-000025000001","name":"n9","deal":{"contract":"01900000-0000-7000-8000-000034000001","offer":"01900000-0000-7000-8000-000032000001"},"leaving":{"at":"2027-02-01T12:00:00Z","sublet":false}}]}],"boot":null,"created":"2027-01-01T00:00:00Z","alarms":{"remind":null,"heal":null,"idle":null,"warned_idle":false,"leave":"2027-02-01T12:00:00Z"},"max_price":"3","recallable":true,"spent":"1","recalled":["n1"]}');
INSERT INTO past_contracts VALUES ('01900000-0000-7000-8000-000037000001', '01900000-0000-7000-8000-000001000001', '01900000-0000-7000-8000-000030000001', '01900000-0000-7000-8000-000031000001', 1798848000, '{"id":"01900000-0000-7000-8000-000037000001","lease":"01900000-0000-7000-8000-000036000001","offer":"01900000-0000-7000-8000-000032000001","market":"01900000-0000-7000-8000-000031000001","buyer":"01900000-0000-7000-8000-000001000001","seller":"01900000-0000-7000-8000-000030000001","names":{"buyer":"physics","buyer_is_known":true,"seller":"biology","lease":"borrowed","offer":"nights","market":"open","nodes":["n9"],"count":1},"terms":{"recall_notice_s":1800,"disks":"erase","cancellation":{"percent":50,"notice_s":3600},"sublet":true},"tariff":[{"time":{"start":1798761600,"end":1798848000},"price":"2.5","cap":"60"}],"delivered":"2.5","paid":"2.5","fees":"0.25","held":"57.5","next_payment":"2027-01-02T00:00:00Z","created":"2027-01-01T00:00:00Z"}');
INSERT INTO ledger VALUES (1798761599000000, '00000000-0000-0000-0000-000000000000', -97250000, '{"at":"2026-12-31T23:59:59Z","account":"00000000-0000-0000-0000-000000000000","project":"(issuer)","kind":"grant","amount":"-97.25","balance":"-97.25","other":null,"contract":null,"subject":null,"note":"welcome"}');
INSERT INTO ledger VALUES (1798761599000001, '01900000-0000-7000-8000-000001000001', 97250000, '{"at":"2026-12-31T23:59:59Z","account":"01900000-0000-7000-8000-000001000001","project":"physics","kind":"grant","amount":"97.25","balance":"97.25","other":null,"contract":null,"subject":null,"note":"welcome"}');
INSERT INTO warm_pools VALUES ('01900000-0000-7000-8000-000080000001', '{"id":"01900000-0000-7000-8000-000080000001","name":"any","filter":"cpus >= 2","nodes":2}');
INSERT INTO berths VALUES ('01900000-0000-7000-8000-000081000001', '{"id":"01900000-0000-7000-8000-000081000001","node":"01900000-0000-7000-8000-000082000001","node_name":"n10","vlan":150,"provisioner":"01900000-0000-7000-8000-000083000001","step":"working","served":true,"failure":null,"erase":true,"boot_menu":{"order":[1],"entries":{"Boot0001":"00"}},"awaits_lldp":false,"opened":"2027-01-01T00:00:00Z"}');
