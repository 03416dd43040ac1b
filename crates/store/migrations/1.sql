-- One SQL for SQLite and PostgreSQL, so only BIGINT and TEXT. Times are microseconds since 1970.

-- What is live: one row for each record, as the JSON of its type in rackshare-core.
CREATE TABLE projects (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE users (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE tokens (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE switches (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE nodes (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE machines (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE leases (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE networks (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE disks (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE exports (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE provisioners (id TEXT PRIMARY KEY, record TEXT NOT NULL);

CREATE TABLE past_leases (id TEXT PRIMARY KEY, project TEXT NOT NULL, name TEXT NOT NULL, record TEXT NOT NULL);
CREATE INDEX past_leases_by_project ON past_leases (project, id);
CREATE INDEX past_leases_by_name ON past_leases (name, id);

-- The audit trail. An id is the event's time, moved on where two would be equal.
CREATE TABLE events (
    id BIGINT PRIMARY KEY,
    actor TEXT NOT NULL,
    project TEXT NOT NULL, -- empty for what only operators read
    action TEXT NOT NULL,
    subject TEXT NOT NULL,
    detail TEXT NOT NULL
);
CREATE INDEX events_by_project ON events (project, id);
CREATE INDEX events_by_subject ON events (subject, id);

-- Answers to requests that carried an Idempotency-Key.
CREATE TABLE replies (id TEXT PRIMARY KEY, request TEXT NOT NULL, reply TEXT NOT NULL, at BIGINT NOT NULL);
CREATE INDEX replies_by_age ON replies (at);
