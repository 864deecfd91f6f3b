"""Assign labelled photographs to the training or the validation split."""

from collections import Counter
from collections.abc import Iterator

from retina_vessels.studies.metadata import ManifestCache
from retina_vessels.studies.records import Record, Split
from retina_vessels.studies.storage.index import Index

VALIDATION_FRACTION = 0.25


class SplitAssigner:
    """Keeps all photographs of a subject, and all copies of a photograph, in one split."""

    def __init__(self, index: Index, manifests: ManifestCache) -> None:
        self._index, self._manifests = index, manifests

    def choose_split(self, record: Record) -> Split | None:
        """Return the split for `record`, or None while its manifest is invalid or unread.

        A split never changes, so it is not assigned without the subject.
        """
        if not self._manifests.is_current(record.path):
            return None
        subject_paths = self._manifests.list_subject_paths(record.path)
        if splits := self._index.find_related_splits(record, subject_paths):
            # A subject that is in both splits cannot validate a model.
            return "training" if "training" in splits else "validation"
        return next(self.iter_split_assignments())

    def iter_split_assignments(self) -> Iterator[Split]:
        """Yield, without end, the splits that the next photographs of new subjects would get."""
        sizes = Counter(self._index.count_splits())
        while True:
            target_size = int(VALIDATION_FRACTION * (sizes.total() + 1) + 0.5)
            split: Split = "validation" if sizes["validation"] < target_size else "training"
            sizes[split] += 1
            yield split
