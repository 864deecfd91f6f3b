"""The state of a photograph's double grading, and what each user may see of its labels."""

from typing import NamedTuple

from retina_vessels.errors import ConflictError, NotFoundError, StudyError
from retina_vessels.studies.records import (
    FINAL,
    LATE,
    ORIGINAL,
    PARTIAL,
    SECOND,
    LabelVersion,
    Record,
)

# The `photograph` of a placeholder. It matches no pixels, so a placeholder is never current.
_MASKED_FINGERPRINT = "masked"


class LabelPair(NamedTuple):
    """Two graders' labels of one photograph.

    Attributes:
        first: the final label that was current when `second` was submitted.
        second: the second grader's first submission. These two are independent for certain.
        latest_first: the newest final label that is no adjudication.
        latest_second: the second grader's newest submission. A lead decides between these two.
    """

    first: LabelVersion
    second: LabelVersion
    latest_first: LabelVersion
    latest_second: LabelVersion
    is_adjudicated: bool

    def get_grader_names(self, record: Record) -> tuple[str, str]:
        """Return the users who drew `first` and `second`, whoever restored them."""
        return record.get_first_submission(self.first).user_name, self.second.user_name


def get_label_pair(record: Record) -> LabelPair | None:
    """Return the labels of a photograph that has been graded twice, or else None."""
    if not _has_first_label(record):
        return None
    final_versions = _list_final_versions(record)
    second_versions: list[LabelVersion] = []
    for version in record.versions[final_versions[0].number :]:
        if version.tag == SECOND and version.photograph == record.fingerprint:
            second_versions = [*second_versions, version] if version.file else []
    if not second_versions:
        return None
    second, latest_second = second_versions[0], second_versions[-1]
    drawn_versions = [version for version in final_versions if not version.adjudicates]
    return LabelPair(
        first=[version for version in drawn_versions if version.number < second.number][-1],
        second=second,
        latest_first=drawn_versions[-1],
        latest_second=latest_second,
        is_adjudicated=any(v.adjudicates == latest_second.number for v in final_versions),
    )


def require_label_pair(record: Record) -> LabelPair:
    """Return the result of `get_label_pair`, or raise `NotFoundError` if that is None."""
    if not (pair := get_label_pair(record)):
        raise NotFoundError(f"{record.id!r} has no second label")
    return pair


def list_first_graders(record: Record) -> list[str]:
    """Return the users who cannot be the second grader, or [] if no second label is awaited."""
    if not _has_first_label(record) or get_label_pair(record):
        return []
    final_versions = _list_final_versions(record)
    # A finished label starts from the regions that were reviewed before it.
    partial_versions = [v for v in record.versions[: final_versions[0].number] if v.tag == PARTIAL]
    return sorted({version.user_name for version in (*final_versions, *partial_versions)})


def get_second_grader(record: Record) -> str | None:
    """Return the user whose second label awaits adjudication, if there is one."""
    pair = get_label_pair(record)
    return pair.second.user_name if pair and not pair.is_adjudicated else None


def is_second_grader(record: Record, user_name: str | None) -> bool:
    """Return whether the user's vessel label is, or would be, the photograph's second label.

    Until there is one, that holds for everybody but the first graders, and for `user_name` None.
    """
    if pair := get_label_pair(record):
        return not pair.is_adjudicated and user_name == pair.second.user_name
    first_graders = list_first_graders(record)
    return bool(first_graders) and user_name not in first_graders


def mask_record(record: Record, user_name: str | None) -> Record:
    """Return `record` as a user may see it. The result must not be stored.

    A second grader sees only their own labels, with the second label as the final one. Nobody
    else sees those before the adjudication. A placeholder keeps each hidden version's number.
    """
    if is_second_grader(record, user_name):
        versions = [_mask_for_second_grader(version, user_name) for version in record.versions]
    elif second_grader := get_second_grader(record):
        versions = [
            _create_placeholder(v) if v.user_name == second_grader and v.tag != FINAL else v
            for v in record.versions
        ]
    else:
        return record
    return record.model_copy(update={"versions": versions})


def resolve_tag(record: Record, tag: str, user_name: str, *, was_masked: bool) -> str:
    """Return the tag under which a user's label is stored, so that it replaces no hidden one.

    Args:
        record: the photograph.
        tag: the requested tag.
        user_name: the grader.
        was_masked: whether the grader opened the photograph as a second grader.

    Raises:
        StudyError: `tag` is reserved.
        ConflictError: a label other than the vessels' is hidden under `tag`.
    """
    if tag in (SECOND, LATE):
        raise StudyError(f"the tag {tag!r} is reserved: a second grader submits under {FINAL!r}")
    if tag == FINAL and is_second_grader(record, user_name):
        return SECOND
    if tag == FINAL and was_masked and FINAL in record.labels:
        return LATE if SECOND in record.labels else SECOND
    hidden_tags = record.labels.keys() - mask_record(record, user_name).labels
    if tag in hidden_tags - {FINAL, PARTIAL}:
        raise ConflictError(
            f"{record.id} is being graded twice, and its {tag!r} label is hidden from you until "
            "the adjudication: submit the vessels only"
        )
    return tag


def check_adjudicated_versions(record: Record, numbers: tuple[int, int]) -> None:
    """Raise `ConflictError` unless `numbers` are those of the two graders' newest labels."""
    pair = require_label_pair(record)
    if numbers != (actual := (pair.latest_first.number, pair.latest_second.number)):
        raise ConflictError(
            f"the labels of {record.id} have changed: expected the versions {numbers}, found "
            f"{actual}. Open them again"
        )


def list_visible_versions(masked_record: Record) -> list[LabelVersion]:
    """Return the versions of a result of `mask_record`, without the placeholders."""
    return [v for v in masked_record.versions if v.photograph != _MASKED_FINGERPRINT]


def _has_first_label(record: Record) -> bool:
    """`Record.labels` is not used, since the history of a hidden photograph stays readable."""
    latest = record.latest_versions.get(FINAL)
    return bool(record.double_graded and latest and latest.file)


def _list_final_versions(record: Record) -> list[LabelVersion]:
    return [
        version
        for version in record.versions
        if version.tag == FINAL and version.file and version.photograph == record.fingerprint
    ]


def _mask_for_second_grader(version: LabelVersion, user_name: str | None) -> LabelVersion:
    if version.tag == ORIGINAL:
        return version
    if version.user_name != user_name or version.tag == FINAL:
        return _create_placeholder(version)
    return version.model_copy(update={"tag": FINAL}) if version.tag == SECOND else version


def _create_placeholder(version: LabelVersion) -> LabelVersion:
    return LabelVersion(
        number=version.number, tag="", file=None, user_name="", photograph=_MASKED_FINGERPRINT
    )
