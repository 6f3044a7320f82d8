"""The journal's tables, as the steps from each version to the next.

Both databases have the same ones, with their columns in one order.
"""

APPLICATION_ID = int.from_bytes(b"dagf")

# A tag's row repeats its run's status and time, so that any filtered page is one range of an index.
_LISTING_INDEXES = """
CREATE INDEX runs_by_time ON runs (created, number);
CREATE INDEX runs_by_status ON runs (status, created, number);
CREATE INDEX tags_by_time ON tags (tag, created, run);
CREATE INDEX tags_by_status ON tags (tag, status, created, run)
"""

# The runs that may still owe a callback. The service drops any that only look so.
OWED_IN_VERSION_1 = """
SELECT number FROM runs WHERE CAST(launch AS TEXT) GLOB '*"submission":*"callback":*'
AND CAST(launch AS TEXT) NOT GLOB '*,"called_back":true}'
"""

# From version 3 on, `texts` only says which runs hold each of the `contents`.
# `visits` says which threads and memories each run has used.
_SHARED_CONTENTS = """
INSERT INTO contents SELECT digest, text FROM texts WHERE true ON CONFLICT DO NOTHING;
UPDATE texts SET text = substr(text, 1, 0);
CREATE INDEX visits_by_name ON visits (kind, name);
CREATE INDEX texts_by_digest ON texts (digest);
CREATE INDEX holders_by_digest ON holders (digest)
"""
# For a journal that has been read, and not yet written to.
TEXT_IN_VERSION_2 = "SELECT text FROM texts WHERE run = ? AND digest = ? AND length(text) > 0"

# What takes a file from each version to the next. A new file goes through them all.
SQLITE = (
    f"""
CREATE TABLE runs (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    status TEXT NOT NULL,
    created REAL NOT NULL,
    updated REAL NOT NULL,
    title BLOB NOT NULL,
    launch BLOB NOT NULL
);
CREATE TABLE events (
    run INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    body BLOB NOT NULL,
    body_crc INTEGER NOT NULL,
    value_crc INTEGER,
    value BLOB,
    UNIQUE (run, seq)
);
CREATE TABLE requests (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    run INTEGER NOT NULL,
    node BLOB NOT NULL,
    body BLOB NOT NULL,
    UNIQUE (run, node)
);
CREATE TABLE cache (
    key TEXT PRIMARY KEY,
    task BLOB NOT NULL,
    crc INTEGER NOT NULL,
    value BLOB NOT NULL
);
CREATE TABLE timings (
    task BLOB NOT NULL,
    name BLOB NOT NULL,
    seconds REAL NOT NULL,
    PRIMARY KEY (task, name)
) WITHOUT ROWID;
PRAGMA application_id = {APPLICATION_ID}
""",
    f"""
CREATE TABLE texts (
    run INTEGER NOT NULL,
    digest BLOB NOT NULL,
    text BLOB NOT NULL,
    UNIQUE (run, digest)
);
CREATE TABLE turns (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    thread TEXT NOT NULL,
    key TEXT NOT NULL UNIQUE,
    time REAL NOT NULL,
    crc INTEGER NOT NULL,
    messages BLOB NOT NULL
);
CREATE INDEX turns_by_thread ON turns (thread, number);
CREATE TABLE summaries (
    thread TEXT PRIMARY KEY,
    through INTEGER NOT NULL,
    crc INTEGER NOT NULL,
    text BLOB NOT NULL
);
CREATE TABLE queue (
    number INTEGER PRIMARY KEY,
    thread TEXT NOT NULL,
    run INTEGER NOT NULL,
    node BLOB NOT NULL,
    UNIQUE (run, thread)
);
CREATE TABLE wakeups (
    run INTEGER PRIMARY KEY,
    time REAL NOT NULL
);
CREATE INDEX wakeups_by_time ON wakeups (time);
CREATE TABLE tags (
    run INTEGER NOT NULL,
    tag BLOB NOT NULL,
    status TEXT NOT NULL,
    created REAL NOT NULL,
    PRIMARY KEY (run, tag)
) WITHOUT ROWID;
CREATE TABLE callbacks (
    run INTEGER PRIMARY KEY,
    stop REAL NOT NULL DEFAULT 0,
    tries INTEGER NOT NULL DEFAULT 0,
    due REAL,
    announced INTEGER NOT NULL DEFAULT 0
);
INSERT INTO callbacks (run) {OWED_IN_VERSION_1};
{_LISTING_INDEXES}
""",
    # Version 3 also adds a code to errors, and a kind to launches. `records.py` reads the others.
    f"""
CREATE TABLE contents (digest BLOB PRIMARY KEY, content BLOB NOT NULL);
CREATE TABLE holders (key TEXT NOT NULL, digest BLOB NOT NULL, UNIQUE (key, digest));
CREATE INDEX queue_by_thread ON queue (thread, number);
CREATE TABLE items (
    run INTEGER, batch INTEGER, name BLOB, item INTEGER NOT NULL, PRIMARY KEY (run, batch, name)
) WITHOUT ROWID;
CREATE TABLE item_events (
    item INTEGER, part INTEGER, crc INTEGER NOT NULL, body BLOB NOT NULL, PRIMARY KEY (item, part)
) WITHOUT ROWID;
CREATE TABLE item_ends (
    item INTEGER PRIMARY KEY, crc INTEGER NOT NULL, head BLOB NOT NULL, body BLOB NOT NULL
);
CREATE TABLE batches (
    run INTEGER, batch INTEGER, crc INTEGER NOT NULL, spent BLOB NOT NULL, PRIMARY KEY (run, batch)
);
CREATE TABLE visits (run INTEGER NOT NULL, kind TEXT, name TEXT, UNIQUE (run, kind, name));
{_SHARED_CONTENTS}
""",
)

# By the version that each script leads to. There was no version 1 on PostgreSQL.
POSTGRES = {
    2: f"""
CREATE TABLE runs (
    number bigserial PRIMARY KEY,
    id text NOT NULL UNIQUE,
    status text NOT NULL,
    created float8 NOT NULL,
    updated float8 NOT NULL,
    title bytea NOT NULL,
    launch bytea NOT NULL
);
CREATE TABLE events (
    run bigint,
    seq bigint,
    body bytea NOT NULL,
    body_crc bigint NOT NULL,
    value_crc bigint,
    value bytea,
    PRIMARY KEY (run, seq)
);
CREATE TABLE requests (
    number bigserial PRIMARY KEY,
    run bigint NOT NULL,
    node bytea NOT NULL,
    body bytea NOT NULL
);
CREATE UNIQUE INDEX requests_by_node ON requests (run, sha256(node));
CREATE TABLE cache (
    key text PRIMARY KEY,
    task bytea NOT NULL,
    crc bigint NOT NULL,
    value bytea NOT NULL
);
CREATE TABLE timings (task bytea, name bytea, seconds float8 NOT NULL, PRIMARY KEY (task, name));
CREATE TABLE texts (run bigint, digest bytea, text bytea NOT NULL, PRIMARY KEY (run, digest));
CREATE TABLE turns (
    number bigserial PRIMARY KEY,
    thread text NOT NULL,
    key text NOT NULL UNIQUE,
    time float8 NOT NULL,
    crc bigint NOT NULL,
    messages bytea NOT NULL
);
CREATE INDEX turns_by_thread ON turns (thread, number);
CREATE TABLE summaries (
    thread text PRIMARY KEY,
    through bigint NOT NULL,
    crc bigint NOT NULL,
    text bytea NOT NULL
);
CREATE TABLE queue (
    number bigserial PRIMARY KEY,
    thread text NOT NULL,
    run bigint NOT NULL,
    node bytea NOT NULL,
    UNIQUE (run, thread)
);
CREATE INDEX queue_by_thread ON queue (thread, number);
CREATE TABLE wakeups (run bigint PRIMARY KEY, time float8 NOT NULL);
CREATE INDEX wakeups_by_time ON wakeups (time);
CREATE TABLE tags (
    run bigint,
    tag bytea,
    status text NOT NULL,
    created float8 NOT NULL,
    PRIMARY KEY (run, tag)
);
CREATE TABLE callbacks (
    run bigint PRIMARY KEY,
    stop float8 NOT NULL DEFAULT 0,
    tries bigint NOT NULL DEFAULT 0,
    due float8,
    announced bigint NOT NULL DEFAULT 0
);
{_LISTING_INDEXES};

CREATE TABLE facts (
    number bigserial PRIMARY KEY,
    scope text NOT NULL,
    text bytea NOT NULL,
    terms text[] NOT NULL
);
CREATE INDEX facts_by_scope ON facts (scope, number);
CREATE FUNCTION stems(terms text) RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY(
        SELECT DISTINCT coalesce((ts_lexize('english_stem', term))[1], term)
        FROM unnest(string_to_array(terms, ' ')) AS term
    )
$$;

CREATE TABLE tokens (
    run bigint,
    seq bigint,
    body bytea NOT NULL,
    body_crc bigint NOT NULL,
    stored timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (run, seq)
);
CREATE INDEX tokens_by_age ON tokens (stored);

CREATE TABLE leases (
    id text PRIMARY KEY,
    token bigint NOT NULL UNIQUE,
    seconds float8 NOT NULL,
    renewed timestamptz NOT NULL DEFAULT clock_timestamp()
);
-- This lock holds off a new owner until the commit, since the token is a key, but not a renewal.
CREATE FUNCTION fence(mine bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM leases WHERE token = mine FOR KEY SHARE;
    IF NOT FOUND THEN
        RAISE 'the lease has been lost' USING ERRCODE = 'DF001';
    END IF;
END
$$
""",
    3: f"""
CREATE TABLE contents (digest bytea PRIMARY KEY, content bytea NOT NULL);
ALTER TABLE contents ALTER content SET STORAGE EXTERNAL;
CREATE TABLE holders (key text, digest bytea, PRIMARY KEY (key, digest));
CREATE TABLE items (
    run bigint, batch bigint, name bytea, item bigint NOT NULL, PRIMARY KEY (run, batch, name)
);
CREATE TABLE item_events (
    item bigint, part bigint, crc bigint NOT NULL, body bytea NOT NULL, PRIMARY KEY (item, part)
);
CREATE TABLE item_ends (
    item bigint PRIMARY KEY, crc bigint NOT NULL, head bytea NOT NULL, body bytea NOT NULL
);
CREATE TABLE batches (
    run bigint, batch bigint, crc bigint NOT NULL, spent bytea NOT NULL, PRIMARY KEY (run, batch)
);
CREATE TABLE visits (run bigint, kind text, name text, PRIMARY KEY (run, kind, name));
{_SHARED_CONTENTS}
""",
}
