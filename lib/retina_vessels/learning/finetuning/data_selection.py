"""Select the labels of a study that fine-tuning may use, and check that there are enough."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from retina_vessels.errors import DataError
from retina_vessels.models.registry import ARTERY_VEIN_MODEL
from retina_vessels.studies import ANATOMY, FINAL, LabelVersion, Record, Study
from retina_vessels.studies.masking import list_first_graders
from retina_vessels.studies.model_store import PRETRAINED_VERSION
from retina_vessels.studies.records import PARTIAL
from retina_vessels.utils.files import normalize_name
from retina_vessels.utils.perceptual_hash import find_near_duplicates

MIN_LABEL_COUNTS = {"training": 3, "validation": 1}
# The fraction of a label that a partial one counts for in `MIN_LABEL_COUNTS`.
PARTIAL_LABEL_WEIGHT = 0.5
# The training budget stops growing below this, and checking more would take longer than training.
MAX_LABEL_COUNTS = {"training": 150, "validation": 50}
MAX_LISTED_EXCLUSIONS = 10


def get_label_tag(model: str) -> str:
    """Return the tag of the labels that `model` is fine-tuned on."""
    return ANATOMY if model == ARTERY_VEIN_MODEL else FINAL


def get_training_label(record: Record, tag: str = FINAL) -> LabelVersion | None:
    """Return the current label under `tag`. For vessels, a partial one stands in for it."""
    return record.labels.get(tag) or (record.partial_label if tag == FINAL else None)


def count_vessel_labels(study: Study) -> int:
    """Count the partial labels, and the finished ones that await no second grader."""
    counts, masked_count = study.count_images(), study.double_grading.count_awaiting_second()
    return counts["completed"] - masked_count + counts["label_tags"].get(PARTIAL, 0)


def list_submitted_records(study: Study, tag: str = FINAL) -> list[Record]:
    """Return the records that have a `get_training_label` and are not marked ungradable.

    Raises:
        DataError: one of them has no split yet.
    """
    if tag == ANATOMY and not study.anatomy.is_enabled():
        return []
    records = [row.record for row in study.rows()]
    records = [r for r in records if get_training_label(r, tag) and not r.ungradable]
    if any(record.split is None for record in records):
        problem = study.manifest_problem or "try again in a moment"
        raise DataError(f"some labels are not yet assigned to a split: {problem}")
    return records


def select_newest_records(records: Iterable[Record], tag: str = FINAL) -> list[Record]:
    """Return the `MAX_LABEL_COUNTS` most recently labelled records of each split, by id.

    Partial labels are counted apart, so that they never displace finished ones.
    """
    labelled = [(label, r) for r in records if (label := get_training_label(r, tag))]
    selected, counts = [], Counter[tuple[str, str]]()
    for label, record in sorted(labelled, key=lambda pair: pair[0].created_at, reverse=True):
        split = str(record.split)
        counts[split, label.tag] += 1
        if counts[split, label.tag] <= MAX_LABEL_COUNTS[split]:
            selected.append(record)
    return sorted(selected, key=lambda record: record.id)


def find_masked_labels(records: Iterable[Record]) -> dict[str, str]:
    """Return {image_id: reason} for training records that await their second grader.

    A model that was trained on the first label would show it to the second grader.
    """
    return {
        record.id: "it awaits its second grader"
        for record in records
        if record.split == "training" and list_first_graders(record)
    }


def list_inherited_records(study: Study, model: str, version: int) -> list[Record]:
    """Return the records that `version` or an ancestor was trained on, labelled or not."""
    image_ids: set[str] = set()
    while version != PRETRAINED_VERSION:
        ancestor = study.models.read_version(model, version)
        image_ids.update(ancestor.training)
        version = ancestor.parent
    return [row.record for row in study.rows(listed_only=False) if row.id in image_ids]


def find_split_leakage(study: Study, records: list[Record]) -> dict[str, str]:
    """Return {image_id: reason} for validation records that share a subject or a perceptual hash
    with a training record.

    A record's split never changes, so this occurs when the manifest is added after the labels.
    """
    training = [record for record in records if record.split == "training"]
    by_subject = {_get_subject(study, record): record for record in training}
    hashes = [record.perceptual_hash or "" for record in training]
    reasons = {}
    for record in (record for record in records if record.split == "validation"):
        if (subject := _get_subject(study, record)) and subject in by_subject:
            reasons[record.id] = f"it shows the same person as {by_subject[subject].id}"
        for index in find_near_duplicates(record.perceptual_hash or "", hashes):
            reasons[record.id] = f"it is a copy of {training[index].id}"
    return {image_id: f"{reason}, which is for training" for image_id, reason in reasons.items()}


def check_label_counts(
    study: Study, usable: Iterable[Record], excluded: Mapping[str, str], tag: str = FINAL
) -> None:
    """Raise a `DataError` with the number of missing labels if `usable` has too few."""
    counts: dict[str, float] = defaultdict(float)
    has_partial = False
    for record in usable:
        counts[str(record.split)] += 1 if tag in record.labels else PARTIAL_LABEL_WEIGHT
        has_partial |= tag not in record.labels
    added, assignments = Counter[str](), study.iter_split_assignments()
    while any(counts[split] + added[split] < limit for split, limit in MIN_LABEL_COUNTS.items()):
        added[next(assignments)] += 1
    if missing_count := added.total():
        noun = "label" if tag == FINAL else f"{tag} label"
        note = f", with a partial label counted as {PARTIAL_LABEL_WEIGHT}" * has_partial
        raise DataError(
            f"retraining needs {missing_count} more {noun}{'s' * (missing_count > 1)}, of new "
            f"subjects: it requires at least {MIN_LABEL_COUNTS['training']} for training and "
            f"{MIN_LABEL_COUNTS['validation']} for validation, and has {counts['training']:g} and "
            f"{counts['validation']:g}{note}{format_excluded_labels(excluded)}"
        )


def format_excluded_labels(excluded: Mapping[str, str]) -> str:
    """Return a sentence to append that lists {image_id: reason}, or "" if there are none."""
    entries = [f"{image_id} ({reason})" for image_id, reason in excluded.items()]
    if (unlisted_count := len(entries) - MAX_LISTED_EXCLUSIONS) > 0:
        entries[MAX_LISTED_EXCLUSIONS:] = [f"and {unlisted_count} more"]
    return f". Left out: {'; '.join(entries)}" if entries else ""


def _get_subject(study: Study, record: Record) -> str:
    return normalize_name(study.get_metadata(record).subject or "")
