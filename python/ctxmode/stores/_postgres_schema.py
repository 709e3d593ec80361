"""The tables, functions and triggers of a PostgreSQL store.

Release 1's schema has everything but forks. `UPGRADE` adds those, and release 1 keeps working on the result.

A fork has a row in `ctxmode_forks`, by which it borrows its first `length` records from `source`. The source is the log
that itself has the last of them, and may borrow earlier ones in turn. A log that is deleted while it has forks stays as
a *stem*: it has no name or expiry, and only the records that are borrowed. Triggers see to that, so it holds for every
statement that deletes or replaces a log, from any release.

Two rules make this safe under concurrent calls:

- A fork updates the row of the log that it is given. So that log, and all that it borrows, stays until the fork has
  committed, and whoever deletes it then sees the fork.
- The triggers work on shared logs under one advisory lock, so that of two last forks one is seen to be the last. They
  touch only stems and the row that they were given. Locks on the sources' rows would deadlock between two calls that
  each clear away several logs.
"""

#: Whether the upgrade has been made. It asks `ctxmode_read`, which release 1 replaces if it finds the database empty.
HAS_FORKS = "EXISTS (SELECT FROM pg_proc WHERE oid = to_regproc('ctxmode_read') AND prosrc ~ 'ctxmode_range')"
MAY_UPGRADE = "(SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = to_regclass('ctxmode_logs'))"

# Each new log clears away some that have expired.
_PURGE = """DELETE FROM ctxmode_logs WHERE serial = ANY(ARRAY(
            SELECT serial FROM ctxmode_logs WHERE expires < _now ORDER BY expires LIMIT 32 FOR UPDATE SKIP LOCKED
        ))"""

_TABLES_AND_APPEND = f"""
CREATE TABLE IF NOT EXISTS ctxmode_logs (
    serial bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    digest bytea NOT NULL UNIQUE, space bytea NOT NULL, owner bytea NOT NULL, name text NOT NULL,
    log_id bytea NOT NULL, length bigint NOT NULL, covered bigint NOT NULL, checkpoint bytea,
    expires float8 NOT NULL
);
CREATE INDEX IF NOT EXISTS ctxmode_logs_owner ON ctxmode_logs (space, owner);
CREATE INDEX IF NOT EXISTS ctxmode_logs_expires ON ctxmode_logs (expires);
CREATE TABLE IF NOT EXISTS ctxmode_records (
    log bigint REFERENCES ctxmode_logs ON DELETE CASCADE, position bigint, data bytea NOT NULL,
    PRIMARY KEY (log, position)
);

CREATE OR REPLACE FUNCTION ctxmode_append(
    _digest bytea, _space bytea, _owner bytea, _name text,
    _id bytea, _at bigint, _records bytea[], _ttl float8, _checkpoint bytea
) RETURNS TABLE (id bytea, start bigint, records bytea[], state bytea) LANGUAGE plpgsql AS $$
DECLARE
    _now float8 := extract(epoch FROM now());
    _length bigint := _at + cardinality(_records);
    _serial bigint;
BEGIN
    IF _at > 0 THEN
        UPDATE ctxmode_logs SET length = _length, expires = _now + _ttl, checkpoint = coalesce(_checkpoint, checkpoint),
            covered = CASE WHEN _checkpoint IS NULL THEN covered ELSE _length END
        WHERE digest = _digest AND log_id = _id AND length = _at AND expires > _now RETURNING serial INTO _serial;
    ELSIF _length = 0 THEN
        RETURN QUERY SELECT * FROM ctxmode_read(_digest, _id, 0, NULL) t WHERE t.id IS NOT NULL;
        RETURN;
    ELSE
        DELETE FROM ctxmode_logs WHERE digest = _digest AND expires <= _now;
        INSERT INTO ctxmode_logs VALUES (
            DEFAULT, _digest, _space, _owner, _name, _id, _length,
            CASE WHEN _checkpoint IS NULL THEN 0 ELSE _length END, _checkpoint, _now + _ttl
        ) ON CONFLICT (digest) DO NOTHING RETURNING serial INTO _serial;
        {_PURGE};
    END IF;
    IF _serial IS NULL THEN
        RETURN QUERY SELECT * FROM ctxmode_read(_digest, _id, _at, NULL);
    ELSE
        INSERT INTO ctxmode_records SELECT _serial, _at + n - 1, data FROM unnest(_records) WITH ORDINALITY r(data, n);
    END IF;
END $$;
"""

_READ = """
CREATE OR REPLACE FUNCTION ctxmode_range(_log bigint, _start bigint, _end bigint)
RETURNS bytea[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM ctxmode_forks WHERE log = _log AND length > _start) THEN
        RETURN ARRAY(
            SELECT data FROM ctxmode_records WHERE log = _log AND position >= _start AND position < _end
            ORDER BY position
        );
    END IF;
    -- OFFSET 0 keeps the planner from making joins of the subqueries, which might read a whole table.
    RETURN ARRAY(
        WITH RECURSIVE parts (log, stop) AS (
            SELECT _log, _end UNION ALL SELECT f.source, least(p.stop, f.length)
            FROM parts p, LATERAL (SELECT * FROM ctxmode_forks WHERE log = p.log AND length > _start OFFSET 0) f
        )
        SELECT data FROM parts p, LATERAL (
            SELECT * FROM ctxmode_records WHERE log = p.log AND position >= _start AND position < p.stop OFFSET 0
        ) r ORDER BY position
    );
END $$;

CREATE OR REPLACE FUNCTION ctxmode_read(_digest bytea, _id bytea, _at bigint, _ttl float8)
RETURNS TABLE (id bytea, start bigint, records bytea[], state bytea) LANGUAGE plpgsql AS $$
DECLARE _now float8 := extract(epoch FROM now());
BEGIN
    IF _ttl IS NOT NULL THEN
        UPDATE ctxmode_logs SET expires = _now + _ttl WHERE digest = _digest AND expires > _now;
    END IF;
    RETURN QUERY SELECT l.log_id, t.first,
        CASE WHEN t.first < l.length THEN ctxmode_range(l.serial, t.first, l.length) ELSE '{}' END,
        CASE WHEN w.warm THEN NULL ELSE l.checkpoint END
    FROM ctxmode_logs l,
        LATERAL (SELECT l.log_id = _id AND _at <= l.length AS warm) w,
        LATERAL (SELECT CASE WHEN w.warm THEN _at ELSE l.covered END AS first) t
    WHERE l.digest = _digest AND l.expires > _now;
    IF NOT FOUND THEN RETURN NEXT; END IF;
END $$;
"""

_FORK = f"""
CREATE OR REPLACE FUNCTION ctxmode_owner(_log bigint, _position bigint) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE _source bigint;
BEGIN
    LOOP
        SELECT source INTO _source FROM ctxmode_forks WHERE log = _log AND length > _position;
        IF NOT FOUND THEN RETURN _log; END IF;
        _log := _source;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION ctxmode_fork(
    _digest bytea, _id bytea, _at bigint, _last bytea,
    _new_digest bytea, _space bytea, _owner bytea, _name text, _new_id bytea, _ttl float8
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _now float8 := extract(epoch FROM now());
    _log bigint;
    _source bigint;
    _new bigint;
BEGIN
    -- At a stricter level, a trigger would not see what was committed while it waited for its lock. An expired log
    -- under the new name is left to `ctxmode_append`, which can delete it without holding other rows.
    IF current_setting('transaction_isolation') <> 'read committed' OR NOT {HAS_FORKS}
        OR EXISTS (SELECT FROM ctxmode_logs WHERE digest = _new_digest) THEN RETURN false;
    END IF;
    UPDATE ctxmode_logs SET length = length WHERE digest = _digest AND log_id = _id AND length >= _at AND expires > _now
    RETURNING serial INTO _log;
    IF NOT FOUND THEN RETURN false; END IF;
    _source := ctxmode_owner(_log, _at - 1);
    PERFORM FROM ctxmode_logs WHERE serial = _source FOR SHARE;
    -- The source may have been replaced before it was locked.
    IF _source <> ctxmode_owner(_log, _at - 1) OR _last <> '' AND _last IS DISTINCT FROM (
        SELECT substr(data, length(data) - length(_last) + 1) FROM ctxmode_records
        WHERE log = _source AND position = _at - 1
    ) THEN RETURN false;
    END IF;
    INSERT INTO ctxmode_logs VALUES (DEFAULT, _new_digest, _space, _owner, _name, _new_id, _at, 0, NULL, _now + _ttl)
    ON CONFLICT (digest) DO NOTHING RETURNING serial INTO _new;
    IF NOT FOUND THEN RETURN false; END IF;
    INSERT INTO ctxmode_forks VALUES (_new, _source, _at);
    {_PURGE};
    RETURN true;
END $$;
"""

_TRIGGERS = """
CREATE OR REPLACE FUNCTION ctxmode_before_delete() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    _log bigint := OLD.serial;
    _source bigint;
    _borrowed bigint;
BEGIN
    IF NOT EXISTS (SELECT FROM ctxmode_forks WHERE log = _log)
        AND (SELECT max(length) FROM ctxmode_forks WHERE source = _log) IS NULL THEN RETURN OLD;
    END IF;
    PERFORM pg_advisory_xact_lock(hashtext('ctxmode'), 0);
    -- Frees the log, and each stem above it that nothing else borrows from. The first that is still needed is trimmed.
    LOOP
        SELECT max(length) INTO _borrowed FROM ctxmode_forks WHERE source = _log;
        EXIT WHEN _borrowed IS NOT NULL;
        DELETE FROM ctxmode_forks WHERE log = _log RETURNING source INTO _source;
        IF _log <> OLD.serial THEN DELETE FROM ctxmode_logs WHERE serial = _log; END IF;
        SELECT serial INTO _log FROM ctxmode_logs WHERE serial = _source AND name = '';
        IF NOT FOUND THEN RETURN OLD; END IF;
    END LOOP;
    DELETE FROM ctxmode_records WHERE log = _log AND position >= _borrowed;
    IF _log <> OLD.serial THEN RETURN OLD; END IF;
    UPDATE ctxmode_logs SET digest = int8send(serial), space = '', owner = '', name = '', checkpoint = NULL,
        expires = 'Infinity'
    WHERE serial = _log;
    RETURN NULL;
END $$;

-- A log is replaced in its own row. So a copy takes its place among the forks, and is then deleted.
CREATE OR REPLACE FUNCTION ctxmode_before_replace() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE _copy bigint;
BEGIN
    IF EXISTS (SELECT FROM ctxmode_forks WHERE log = OLD.serial OR source = OLD.serial) THEN
        PERFORM pg_advisory_xact_lock(hashtext('ctxmode'), 0);
        INSERT INTO ctxmode_logs VALUES (DEFAULT, int8send(OLD.serial), '', '', '', '', 0, 0, NULL, 0)
        RETURNING serial INTO _copy;
        INSERT INTO ctxmode_records SELECT _copy, position, data FROM ctxmode_records
        WHERE log = OLD.serial AND position < (SELECT max(length) FROM ctxmode_forks WHERE source = OLD.serial);
        UPDATE ctxmode_forks SET log = _copy WHERE log = OLD.serial;
        UPDATE ctxmode_forks SET source = _copy WHERE source = OLD.serial;
        DELETE FROM ctxmode_logs WHERE serial = _copy;
    END IF;
    RETURN NEW;
END $$;
"""

_FORKS_TABLE = """
DO $$
DECLARE _right record;
BEGIN
    IF EXISTS (SELECT FROM pg_trigger WHERE tgrelid = 'ctxmode_logs'::regclass AND tgname = 'ctxmode_delete') THEN
        RETURN;
    END IF;
    CREATE TABLE ctxmode_forks (
        log bigint PRIMARY KEY REFERENCES ctxmode_logs ON DELETE CASCADE,
        source bigint NOT NULL REFERENCES ctxmode_logs, length bigint NOT NULL
    );
    CREATE INDEX ctxmode_forks_source ON ctxmode_forks (source, length);
    CREATE TRIGGER ctxmode_delete BEFORE DELETE ON ctxmode_logs FOR EACH ROW EXECUTE FUNCTION ctxmode_before_delete();
    CREATE TRIGGER ctxmode_replace BEFORE UPDATE OF log_id ON ctxmode_logs
    FOR EACH ROW EXECUTE FUNCTION ctxmode_before_replace();
    -- Whoever could use the logs must still be able to.
    FOR _right IN
        SELECT privilege_type AS name, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS holder
        FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner))) WHERE oid = 'ctxmode_logs'::regclass
    LOOP
        EXECUTE format('GRANT %s ON ctxmode_forks TO %s', _right.name, _right.holder);
        EXECUTE format('GRANT EXECUTE ON FUNCTION ctxmode_range, ctxmode_owner, ctxmode_fork TO %s', _right.holder);
    END LOOP;
END $$;
"""

_ONE_AT_A_TIME = "SELECT pg_advisory_xact_lock(hashtext('ctxmode'));"
_FORKS = _READ + _FORK + _TRIGGERS + _FORKS_TABLE

CREATE = _ONE_AT_A_TIME + _TABLES_AND_APPEND + _FORKS
# The new objects go beside the old ones. Every write queues behind the upgrade, so it does not wait long for its locks.
UPGRADE = f"""
SELECT set_config('lock_timeout', '500ms', true), set_config('search_path', relnamespace::regnamespace::text, true)
FROM pg_class WHERE oid = 'ctxmode_logs'::regclass;
{_ONE_AT_A_TIME}{_FORKS}"""
