"""Upgrades of studies in older formats.

Fields that were added since have defaults in `records` and `settings`, and need no step here.
"""

from collections.abc import Iterator, Sequence

from retina_vessels.studies.records import FileIdentity, Record

# The SQL that upgrades each version of the index to the next. A rebuild would drop the holds,
# scores and problems, which only the index stores.
INDEX_MIGRATIONS = {
    1: """
        ALTER TABLE images RENAME COLUMN offered TO assigned_at;
        ALTER TABLE images RENAME COLUMN holder TO assignee;
        ALTER TABLE images RENAME COLUMN doubt TO uncertainty;
        ALTER TABLE images RENAME COLUMN novelty TO diversity_rank;
        ALTER TABLE images RENAME COLUMN look TO feature_vector;
        ALTER TABLE images RENAME COLUMN likeness TO perceptual_hash;
        ALTER TABLE images ADD COLUMN problem_code TEXT;
        UPDATE images SET problem_code = 'file_access' WHERE instr(problem, 'it cannot be opened');
        -- The current decoders read more of these. The rest are flagged again when they are used.
        UPDATE images SET problem = NULL WHERE problem_code IS NULL
            AND (instr(problem, 'compress') OR instr(problem, 'frames'));
    """,
    2: """
        ALTER TABLE images ADD COLUMN estimated_f1 REAL;
        ALTER TABLE images ADD COLUMN coverage_rank INTEGER NOT NULL DEFAULT 0;
        ALTER TABLE images ADD COLUMN rejected INTEGER NOT NULL DEFAULT 0;
        ALTER TABLE images ADD COLUMN partly_reviewed INTEGER NOT NULL DEFAULT 0;
        ALTER TABLE images ADD COLUMN double_graded INTEGER NOT NULL DEFAULT 0;
        ALTER TABLE images ADD COLUMN first_graders TEXT;
        CREATE INDEX queue_regions ON images (assigned_at, coverage_rank DESC, shuffle)
            WHERE signature != '' AND NOT removed AND NOT labelled AND NOT ungradable
            AND problem IS NULL;
        CREATE INDEX queue_worst
            ON images (assigned_at, estimated_f1 IS NULL, estimated_f1, shuffle)
            WHERE signature != '' AND NOT removed AND NOT labelled AND NOT ungradable
            AND problem IS NULL;
        CREATE INDEX queue_requested ON images (assigned_at)
            WHERE (rejected OR first_graders IS NOT NULL);
    """,
    3: "ALTER TABLE images ADD COLUMN second_grader TEXT;",
}


def upgrade_records(records: Sequence[Record]) -> Iterator[Record]:
    """Yield the format-1 records that need a change, with that change made.

    Format 1 set both labels aside when two labelled photographs swapped names. Each such record is
    pointed at the file that has its pixels, which the next scan then follows.
    """
    by_fingerprint = {record.fingerprint: record for record in records if record.fingerprint}
    for record in records:
        is_detached = record.versions and not record.is_annotated
        if is_detached and (other := by_fingerprint.get(record.versions[-1].photograph or "")):
            record.replaced_file = FileIdentity(signature=other.signature, sha256=other.sha256)
            yield record
