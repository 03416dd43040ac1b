CREATE TABLE accounts (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE markets (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE offers (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE contracts (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE meters (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE titles (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE bids (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE auctions (id TEXT PRIMARY KEY, record TEXT NOT NULL);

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
