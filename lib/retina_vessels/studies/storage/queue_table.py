"""The SQL of the grading queue: the assignments and acquisition scores in the index."""

from collections.abc import Mapping, Sequence

from retina_vessels.studies.storage.index import (
    IS_GRADABLE,
    IS_QUEUED,
    IS_REQUESTED,
    ORDERS,
    REGIONS_ORDER,
    Index,
)

# ?1 is the user name, and ?2 the time before which assignments have expired.
_IS_AVAILABLE = "(assignee IS ?1 OR assigned_at < ?2)"
_IS_FIRST_GRADER = "EXISTS (SELECT 1 FROM json_each(first_graders) WHERE value = ?1)"
_IS_REQUESTED_OF_USER = (
    f"{IS_REQUESTED} AND {IS_GRADABLE} AND second_grader IS NOT ?1 "
    f"AND (rejected OR NOT {_IS_FIRST_GRADER})"
)
_IS_ASSIGNED = "(labelled OR partly_reviewed OR assigned_at > 0)"
_ASSIGN = "UPDATE images SET assignee = ?1, assigned_at = ?3"
_RANK_COLUMNS = {"diverse": "diversity_rank", REGIONS_ORDER: "coverage_rank"}


class QueueTable:
    """`Queue` documents the operations. Times are in seconds since the epoch."""

    def __init__(self, index: Index) -> None:
        self._index = index

    def assign_first(self, order: str, user_name: str, expiry: float, now: float) -> str | None:
        """Assign the first available photograph, and return its id."""
        requested = (
            f"SELECT id, assigned_at, 0 AS rank FROM images WHERE {_IS_REQUESTED_OF_USER} "
            f"AND {_IS_AVAILABLE} ORDER BY assigned_at, shuffle LIMIT 1"
        )
        queued = (
            f"SELECT id, assigned_at, 1 FROM images WHERE {_get_queue_condition(order)} "
            f"AND {_IS_AVAILABLE} ORDER BY assigned_at, {ORDERS[order]} LIMIT 1"
        )
        first = (
            f"SELECT id FROM (SELECT * FROM ({requested}) UNION ALL SELECT * FROM ({queued})) "
            "ORDER BY assigned_at, rank LIMIT 1"
        )
        sql = f"{_ASSIGN} WHERE id = ({first}) RETURNING id"
        rows = self._index.fetch_rows(sql, user_name, expiry, now)
        return rows[0][0] if rows else None

    def assign_image(self, image_id: str, user_name: str, expiry: float, now: float) -> None:
        """Assign one photograph, if it awaits a label from this user and is available."""
        sql = (
            f"{_ASSIGN} WHERE id = ?4 AND {_IS_AVAILABLE} "
            f"AND (NOT labelled OR {_IS_REQUESTED_OF_USER})"
        )
        self._index.execute_transaction((sql, [(user_name, expiry, now, image_id)]))

    def prioritize_images(self, image_ids: Sequence[str], expiry: float) -> list[str]:
        """Every order sorts by `assigned_at` first, which is 0 before the first assignment."""
        sql = "UPDATE images SET assignee = NULL, assigned_at = -1 WHERE id = ? AND assigned_at < ?"
        self._index.execute_transaction(
            (sql, [(image_id, expiry) for image_id in image_ids]),
            (
                f"UPDATE images SET rejected = 1 WHERE id = ? AND {IS_GRADABLE}",
                [(image_id,) for image_id in image_ids],
            ),
        )
        return list(filter(self.is_rejected, image_ids))

    def is_rejected(self, image_id: str) -> bool:
        """Return whether the photograph is queued because a review rejected it."""
        sql = f"SELECT 1 FROM images WHERE id = ? AND rejected AND {IS_GRADABLE}"
        return bool(self._index.fetch_rows(sql, image_id))

    def get_assignee(self, image_id: str) -> str | None:
        """Return the user to whom a queued photograph was last assigned."""
        sql = f"SELECT assignee FROM images WHERE id = ? AND ({IS_QUEUED} OR {IS_REQUESTED})"
        rows = self._index.fetch_rows(sql, image_id)
        return rows[0][0] if rows else None

    def count_unavailable(self, order: str, user_name: str, expiry: float) -> tuple[int, int, int]:
        """Return the fields of `UnavailableCounts`."""
        is_queued = _get_queue_condition(order)
        conditions = (
            f"{is_queued} AND NOT rejected AND NOT {_IS_AVAILABLE}",
            f"{_IS_REQUESTED_OF_USER} AND NOT {_IS_AVAILABLE}",
            f"{IS_REQUESTED} AND {IS_GRADABLE} AND NOT rejected AND {_IS_FIRST_GRADER}",
            f"{IS_QUEUED} AND NOT rejected AND NOT ({is_queued})",
        )
        counts = ", ".join(f"(SELECT count(*) FROM images WHERE {c})" for c in conditions)
        ((held_count, held_requested_count, own_count, partial_count),) = self._index.fetch_rows(
            f"SELECT {counts}", user_name, expiry
        )
        return held_count + held_requested_count, own_count, partial_count

    def list_unscored(self, scorer: str, limit: int) -> list[tuple[str, str]]:
        """Return (id, signature) rows."""
        lacks_features = "labelled AND signature != '' AND problem IS NULL AND scorer IS NULL"
        sql = (
            f"SELECT id, signature FROM images WHERE {IS_QUEUED} "
            f"AND (scorer IS NOT ? OR estimated_f1 IS NULL) OR {lacks_features} "
            "ORDER BY scorer IS NOT NULL, labelled DESC, uncertainty DESC, shuffle LIMIT ?"
        )
        return self._index.fetch_rows(sql, scorer, limit)

    def set_score(
        self, image_id: str, signature: str, score: tuple[str, float, float, bytes]
    ) -> None:
        """Store (scorer, uncertainty, estimated F1, features) if the file still has `signature`."""
        sql = (
            "UPDATE images SET (scorer, uncertainty, estimated_f1, feature_vector) = (?, ?, ?, ?) "
            "WHERE id = ? AND signature = ?"
        )
        self._index.execute_transaction((sql, [(*score, image_id, signature)]))

    def list_scores(self) -> list[tuple[str, float, bytes, int]]:
        """Return (id, uncertainty, feature vector, labelled or assigned) rows."""
        return self._index.fetch_rows(
            f"SELECT id, uncertainty, feature_vector, {_IS_ASSIGNED} FROM images "
            f"WHERE feature_vector IS NOT NULL AND (labelled OR {IS_QUEUED}) ORDER BY id"
        )

    def set_ranks(self, order: str, ranks: Mapping[str, int]) -> None:
        """Replace all ranks of `order`. The highest comes first."""
        column = _RANK_COLUMNS[order]
        self._index.execute_transaction(
            (f"UPDATE images SET {column} = 0 WHERE {column} != 0", [()]),
            (f"UPDATE images SET {column} = ?2 WHERE id = ?1", list(ranks.items())),
        )


def _get_queue_condition(order: str) -> str:
    return f"{IS_QUEUED} AND NOT partly_reviewed" if order == REGIONS_ORDER else IS_QUEUED
