-- Format 3.

ALTER TABLE studies ADD COLUMN description TEXT NOT NULL DEFAULT '';  -- of the DICOM series

-- More kinds of scan can be read, and more phases told apart, so folders are looked at again. One that was split by
-- acquisition keeps its studies, which may have labels.
UPDATE studies SET problem = NULL;
DELETE FROM dicom_folders WHERE path NOT LIKE 'pacs:%' AND series NOT LIKE '%-acq%';
UPDATE dicom_folders SET series = (SELECT json_group_array(json(json_insert(value, '$[#]', ''))) FROM json_each(series))
WHERE path NOT LIKE 'pacs:%';

-- A verdict holds for every revision with the same voxels, so that submitting them again changes nothing.
CREATE VIEW verdicts AS
SELECT v.*, r.fingerprint, r.structure, r.mask, r.coverage, r.slices FROM reviews v JOIN revisions r ON r.id = v.revision;

-- Who was handed a labelled scan to read it again. Nothing wrote to this table in format 2.
DROP TABLE second_readings;
CREATE TABLE second_readings (
    fingerprint TEXT NOT NULL,
    reader TEXT NOT NULL,
    time REAL NOT NULL,
    blind INTEGER NOT NULL DEFAULT 1,  -- the reader sees their own reading in place of the label
    settled INTEGER NOT NULL DEFAULT 0,  -- a reviewer has decided between the readings
    PRIMARY KEY (fingerprint, reader)
);
-- How well two masks agree, in JSON, by their digests. It can be worked out again.
CREATE TABLE agreements (masks TEXT PRIMARY KEY, scores TEXT NOT NULL);

-- The series that a PACS was last seen to hold, and the pass through its list in which each was seen.
CREATE TABLE pacs_series (
    series TEXT PRIMARY KEY,
    study TEXT NOT NULL,
    instances TEXT NOT NULL,
    patient TEXT NOT NULL,
    date TEXT NOT NULL,
    description TEXT NOT NULL,
    pass INTEGER NOT NULL
);
CREATE INDEX pacs_series_by_study ON pacs_series (study);
-- One row, once the PACS has been listed: the search filter in JSON, and how far the present pass has come.
CREATE TABLE pacs_listing (filter TEXT NOT NULL, total INTEGER NOT NULL, place INTEGER NOT NULL, pass INTEGER NOT NULL);
-- If it has rows, only these studies of the PACS are served.
CREATE TABLE cohort (study TEXT PRIMARY KEY, asked REAL NOT NULL DEFAULT 0);
