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
