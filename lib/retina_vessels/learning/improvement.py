"""How a study's model has improved by version, and whether more labels still help."""

import contextlib
from dataclasses import dataclass
from typing import Literal

from retina_vessels.errors import ModelError, NotFoundError
from retina_vessels.studies.model_store import PRETRAINED_VERSION, ModelStore, ModelVersion

# A plateau: this many consecutive retrainings, after an earlier one, gained under `MIN_GAIN`
# together, although `MIN_NEW_LABEL_FRACTION` more labels were added.
PLATEAU_VERSION_COUNT = 2
MIN_GAIN = 0.003
MIN_NEW_LABEL_FRACTION = 0.25

Metric = Literal["f1", "corrected_f1"]
_METRIC_NAMES = {"f1": "F1", "corrected_f1": "F1 around the corrections"}


@dataclass(frozen=True)
class VersionGain:
    """One retrained version.

    Attributes:
        image_count: the photographs in its training and validation splits.
        region_count: the reviewed regions in those.
        f1_before: its parent's metric on its validation labels.
        f1_after: its own metric on the same labels.
        gain: the sum of that difference over itself and its ancestors.
    """

    version: int
    serving: bool
    promoted: bool
    image_count: int
    region_count: int
    f1_before: float
    f1_after: float
    gain: float


@dataclass(frozen=True)
class Improvement:
    """The retrained versions of one model, oldest first.

    Attributes:
        metric: `f1` if every version was validated on thoroughly corrected labels. Otherwise
            `corrected_f1`, since plain F1 favours the model that drew most of a label.
        plateau: whether more labels have stopped helping.
        message: one sentence for the user.
    """

    model: str
    metric: Metric
    plateau: bool
    message: str
    versions: list[VersionGain]


def summarize_improvement(store: ModelStore, model: str) -> Improvement:
    """Summarize the readable versions of `model`, or raise `NotFoundError` for an unknown one."""
    serving_version, retrained = store.get_serving_version(model), []
    for number in store.list_version_numbers(model)[1:]:
        with contextlib.suppress(ModelError, NotFoundError):
            if (version := store.read_version(model, number)).training:
                retrained.append(version)
    metric: Metric = "f1" if all(v.thoroughly_validated for v in retrained) else "corrected_f1"
    gains, rows = {PRETRAINED_VERSION: 0.0}, []
    for version in retrained:
        before, after = version.metrics[f"{metric}_before"], version.metrics[metric]
        gains[version.version] = gains.get(version.parent, 0) + after - before
        rows.append(
            VersionGain(
                version=version.version,
                serving=version.version == serving_version,
                promoted=version.promoted,
                image_count=len(version.training) + len(version.validation),
                region_count=version.region_count,
                f1_before=before,
                f1_after=after,
                gain=gains[version.version],
            )
        )
    name, is_plateau = _METRIC_NAMES[metric], _is_plateau(retrained, rows)
    if is_plateau:
        message = (
            f"More labels have stopped helping: the last {PLATEAU_VERSION_COUNT} retrainings "
            f"raised {name} by less than {MIN_GAIN}."
        )
    elif any(row.serving for row in rows):
        gain = gains[serving_version]
        message = f"Version {serving_version} has changed {name} by {gain:+.3f} since pretraining."
    else:
        message = "No retrained version is serving."
    return Improvement(model, metric, is_plateau, message, rows)


def _is_plateau(versions: list[ModelVersion], rows: list[VersionGain]) -> bool:
    if len(versions) <= PLATEAU_VERSION_COUNT:
        return False
    baseline = versions[-PLATEAU_VERSION_COUNT - 1].training.items()
    new_label_count = len(versions[-1].training.items() - baseline)
    recent = [row for row in rows[-PLATEAU_VERSION_COUNT:] if row.promoted]
    gain = sum(row.f1_after - row.f1_before for row in recent)
    return gain < MIN_GAIN and new_label_count >= MIN_NEW_LABEL_FRACTION * len(baseline)
