-- Times are seconds since 1970. A fingerprint is a digest of a scan's voxels.
CREATE TABLE studies (
    id TEXT PRIMARY KEY,
    key TEXT NOT NULL UNIQUE,  -- what its source knows it by
    location TEXT NOT NULL,
    stamp TEXT NOT NULL,  -- changes when the files do
    present INTEGER NOT NULL DEFAULT 1,
    patient TEXT NOT NULL DEFAULT '',
    date TEXT NOT NULL DEFAULT '',
    grid TEXT,
    fingerprint TEXT,
    problem TEXT,
    info TEXT NOT NULL DEFAULT '{}'
);
CREATE TABLE dicom_folders (path TEXT PRIMARY KEY, stamp TEXT NOT NULL, series TEXT NOT NULL);

-- Rows are only ever added. The current label is a structure's last row that is in force.
CREATE TABLE revisions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    study TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    structure TEXT NOT NULL,
    kind TEXT NOT NULL CHECK (kind IN ('edited', 'accepted', 'absent', 'partial')),
    mask TEXT,  -- the file under masks/, or NULL if empty
    voxels INTEGER NOT NULL,
    changed INTEGER NOT NULL,  -- voxels that differ from the base
    outlined INTEGER NOT NULL,  -- 0 for balls drawn from centres and diameters
    author TEXT NOT NULL,
    time REAL NOT NULL,
    base TEXT NOT NULL,
    conflict INTEGER,  -- the revision that it disagrees with
    in_force INTEGER NOT NULL,
    boxes TEXT  -- Slicer markups, if it was drawn as boxes, whose ellipsoids are then the mask
);
CREATE INDEX revisions_by_study ON revisions (study, structure);
CREATE TABLE sent_to_pacs (study TEXT PRIMARY KEY, revision INTEGER NOT NULL);
CREATE TABLE imported_files (path TEXT PRIMARY KEY, stamp TEXT NOT NULL);

CREATE TABLE labs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    patient TEXT NOT NULL,
    date TEXT NOT NULL,
    bilirubin_mg_dl REAL NOT NULL,
    creatinine_mg_dl REAL NOT NULL,
    inr REAL NOT NULL,
    cholestatic_or_alcoholic INTEGER NOT NULL,
    dialysis INTEGER NOT NULL,
    window_days INTEGER NOT NULL,
    source TEXT NOT NULL,
    time REAL NOT NULL
);

CREATE TABLE leases (
    client TEXT NOT NULL,
    study TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    opened REAL NOT NULL,
    expires REAL NOT NULL,
    PRIMARY KEY (client, study)
);
CREATE TABLE bases (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    client TEXT,  -- NULL once the lease is over: a model's result stays known, so that it is never taken for an edit
    study TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    structure TEXT NOT NULL,
    origin TEXT NOT NULL,
    name TEXT NOT NULL,
    revision INTEGER,
    complete INTEGER NOT NULL,
    mask TEXT,  -- the file under served/
    time REAL NOT NULL
);
CREATE INDEX bases_by_study ON bases (study);
CREATE TABLE aliases (client TEXT NOT NULL, name TEXT NOT NULL, study TEXT NOT NULL, PRIMARY KEY (client, name));

CREATE TABLE splits (
    model TEXT NOT NULL,
    study TEXT NOT NULL,
    role TEXT NOT NULL CHECK (role IN ('training', 'held_out')),
    PRIMARY KEY (model, study)
);
CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    model TEXT NOT NULL,
    status TEXT NOT NULL,
    settings TEXT NOT NULL,
    last_revision INTEGER NOT NULL,
    parent INTEGER NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    progress REAL NOT NULL DEFAULT 0,
    messages TEXT NOT NULL DEFAULT '[]',
    started REAL NOT NULL,
    ended REAL
);
CREATE TABLE versions (
    model TEXT NOT NULL,
    number INTEGER NOT NULL,
    time REAL NOT NULL,
    promoted INTEGER NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (model, number)
);
CREATE TABLE served_versions (model TEXT PRIMARY KEY, number INTEGER NOT NULL);
CREATE TABLE appraisals (
    model TEXT NOT NULL,
    study TEXT NOT NULL,
    stamp TEXT NOT NULL,
    version INTEGER NOT NULL,
    uncertainty REAL,  -- NULL if the model refuses the study
    description TEXT NOT NULL,
    PRIMARY KEY (model, study)
);
