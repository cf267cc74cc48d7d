-- Format 2. Times are seconds since 1970. A fingerprint is a digest of a scan's voxels, and labels belong to it.

-- A study's fingerprint is confirmed while it also has a grid. A change to its files takes the grid away.
ALTER TABLE studies ADD COLUMN inode TEXT;  -- tells two files apart whose size and time are the same
CREATE INDEX studies_by_fingerprint ON studies (fingerprint);

-- What is needed to find a scan again after its file was renamed, copied or completed.
CREATE TABLE scans (
    fingerprint TEXT PRIMARY KEY,
    grid TEXT NOT NULL,  -- upright
    stamp TEXT NOT NULL,
    continued_as TEXT  -- the scan that it became when more slices arrived
);
INSERT OR IGNORE INTO scans SELECT fingerprint, grid, stamp, NULL FROM studies
WHERE fingerprint IS NOT NULL AND grid IS NOT NULL;

-- Rows are only ever added. Of a structure's rows that are a label or a withdrawal, the last one decides.
ALTER TABLE revisions RENAME TO format_1_revisions;
CREATE TABLE revisions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    fingerprint TEXT NOT NULL,
    study TEXT NOT NULL,  -- what the scan was called at the time
    structure TEXT NOT NULL,
    source TEXT NOT NULL CHECK (source IN ('model', 'edit', 'import')),
    coverage TEXT NOT NULL CHECK (coverage IN ('whole', 'lesions', 'slices')),
    slices TEXT CHECK ((slices IS NOT NULL) = (coverage = 'slices')),  -- JSON: the upright axial slices that it covers
    standing TEXT NOT NULL CHECK (standing IN ('label', 'withdrawn', 'set_aside', 'second_reading', 'teacher')),
    absence TEXT CHECK (absence IN ('search', 'emptied', 'import', 'unrecorded')),  -- the evidence that there is none
    mask TEXT,  -- the file under masks/, or NULL if empty
    voxels INTEGER NOT NULL,
    changed INTEGER NOT NULL,  -- voxels that differ from the base
    outlined INTEGER NOT NULL,  -- 0 for balls drawn from centres and diameters
    author TEXT NOT NULL,  -- for a teacher's label, the model
    time REAL NOT NULL,
    opened REAL,  -- when its author opened the study
    base TEXT NOT NULL,
    conflict INTEGER,  -- the revision that it disagrees with
    boxes TEXT,  -- Slicer markups, if it was drawn as boxes, whose ellipsoids are then the mask
    CHECK (absence IS NULL OR mask IS NULL),
    CHECK (standing != 'teacher' OR source = 'model')
);
WITH RECURSIVE origins (id, base) AS (
    SELECT id, base FROM format_1_revisions WHERE base NOT LIKE 'restored revision %'
    UNION ALL
    SELECT r.id, o.base FROM origins o JOIN format_1_revisions r ON r.base = 'restored revision ' || o.id
)
INSERT INTO revisions
SELECT
    r.id, fingerprint, study, structure,
    CASE
        WHEN kind = 'accepted' THEN 'model'
        WHEN o.base LIKE 'import of %' THEN 'import'
        WHEN kind = 'absent' AND changed = 0 THEN 'model'
        ELSE 'edit'
    END,
    iif(kind = 'partial', 'lesions', 'whole'), NULL, iif(in_force, 'label', 'set_aside'),
    iif(kind = 'absent', 'unrecorded', NULL),
    mask, voxels, changed, outlined, author, time, NULL, r.base, conflict, boxes
FROM format_1_revisions r LEFT JOIN origins o USING (id);
DROP TABLE format_1_revisions;
CREATE INDEX revisions_by_scan ON revisions (fingerprint, structure, id);
CREATE INDEX revisions_by_study ON revisions (study);

-- A reviewer's verdict on one revision. The last one counts, and a later revision has none.
CREATE TABLE reviews (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    revision INTEGER NOT NULL REFERENCES revisions,
    verdict TEXT NOT NULL CHECK (verdict IN ('approved', 'rejected')),
    reviewer TEXT NOT NULL,
    comment TEXT NOT NULL DEFAULT '',
    time REAL NOT NULL
);
CREATE INDEX reviews_by_revision ON reviews (revision);
-- Scans that go blind to a second reader, who is NULL until one is handed the scan.
CREATE TABLE second_readings (fingerprint TEXT PRIMARY KEY, reader TEXT, time REAL NOT NULL);
CREATE TABLE users (
    name TEXT PRIMARY KEY COLLATE NOCASE,
    role TEXT NOT NULL CHECK (role IN ('annotator', 'reviewer', 'admin')),
    password_hash TEXT NOT NULL,
    disabled INTEGER NOT NULL DEFAULT 0,
    tokens_valid_from REAL NOT NULL
);
-- A site's own structures and models, each described in JSON.
CREATE TABLE structures (name TEXT PRIMARY KEY, definition TEXT NOT NULL, time REAL NOT NULL);
CREATE TABLE models (name TEXT PRIMARY KEY, definition TEXT NOT NULL, time REAL NOT NULL);

-- An opening lasts from when a client opens a scan until it opens that scan again.
CREATE TABLE openings (
    client TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    opened REAL NOT NULL,
    active REAL NOT NULL,
    stage TEXT NOT NULL CHECK (stage IN ('open', 'trying', 'uploaded', 'submitted')),
    doubt TEXT CHECK (doubt IN ('reopened', 'shared')),  -- why more than one viewer may be behind it
    PRIMARY KEY (client, fingerprint)
);
-- Format 1 could miss that a scan was opened again, so what it served is no evidence for an empty segment.
INSERT INTO openings SELECT client, fingerprint, MIN(time), MAX(time), 'open', 'reopened' FROM bases
WHERE client IS NOT NULL GROUP BY client, fingerprint;

ALTER TABLE bases RENAME TO format_1_bases;
CREATE TABLE bases (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    client TEXT,  -- NULL after the opening: a model's result stays known, so that it is never taken for an edit
    fingerprint TEXT NOT NULL,
    structure TEXT NOT NULL,
    origin TEXT NOT NULL,
    name TEXT NOT NULL,
    revision INTEGER,
    coverage TEXT NOT NULL,
    slices TEXT,
    mask TEXT,  -- the file under served/ or masks/
    shown TEXT,  -- likewise: the part of it that a flattened label map showed
    earlier INTEGER NOT NULL DEFAULT 0,  -- 1 if it is left from an earlier opening that may still be on a screen
    time REAL NOT NULL
);
INSERT INTO bases
SELECT id, client, fingerprint, structure, origin, name, revision, iif(complete, 'whole', 'lesions'), NULL, mask, mask,
    0, time
FROM format_1_bases;
DROP TABLE format_1_bases;
CREATE INDEX bases_by_scan ON bases (fingerprint, client);

-- The scan that a client means by a name, whatever becomes of its file.
CREATE TABLE names (
    client TEXT NOT NULL,
    name TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    study TEXT NOT NULL,
    upload TEXT,  -- the folder under cache/open/, while the scan is private
    opened INTEGER NOT NULL,  -- 0 if the client only named the study in a request
    ambiguous_until REAL NOT NULL,  -- while another viewer with this client id may mean another scan by the name
    time REAL NOT NULL,
    PRIMARY KEY (client, name)
);
INSERT INTO names
SELECT client, study, coalesce(nullif(l.fingerprint, ''), s.fingerprint), study, NULL, 0, 0, opened
FROM leases l JOIN studies s ON s.id = study WHERE s.fingerprint IS NOT NULL;
INSERT OR REPLACE INTO names
SELECT client, name, fingerprint, study, NULL, 1, 0, strftime('%s', 'now')
FROM aliases JOIN studies ON id = study WHERE fingerprint IS NOT NULL;
DROP TABLE aliases;
ALTER TABLE leases DROP COLUMN fingerprint;

-- A role belongs to a scan and its patient, so that no renaming moves a trained scan among the held-out ones.
ALTER TABLE splits RENAME TO format_1_splits;
CREATE TABLE splits (
    model TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    patient TEXT,  -- NULL if not known
    role TEXT NOT NULL CHECK (role IN ('training', 'held_out')),
    PRIMARY KEY (model, fingerprint)
);
INSERT INTO splits
SELECT model, fingerprint, NULL, MAX(role) FROM format_1_splits
JOIN (SELECT study, fingerprint FROM revisions UNION SELECT id, fingerprint FROM studies) USING (study)
WHERE fingerprint IS NOT NULL GROUP BY model, fingerprint;
DROP TABLE format_1_splits;

ALTER TABLE versions ADD COLUMN checksum TEXT;  -- SHA-256 of the weights file; NULL if that was missing at the upgrade
