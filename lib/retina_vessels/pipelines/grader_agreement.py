"""The agreement between the two graders of each double-graded photograph."""

import contextlib
import logging
from collections import defaultdict
from dataclasses import asdict, dataclass

import numpy as np
from pydantic import BaseModel, ValidationError

from retina_vessels.errors import ImageError, StudyError
from retina_vessels.inference.localizer import locate_fundus
from retina_vessels.measurement.agreement import Agreement, compute_agreement
from retina_vessels.measurement.vessel_metrics import measure_vessels
from retina_vessels.pipelines.cohort_cache import CacheKey
from retina_vessels.pipelines.double_grading import PairComparison
from retina_vessels.pipelines.measure_agreement import COMPARED_MEASURES
from retina_vessels.studies import Record, Study
from retina_vessels.studies.masking import LabelPair
from retina_vessels.utils.files import write_atomically

logger = logging.getLogger(__name__)

CACHE_DIRECTORY = "agreement"


@dataclass(frozen=True)
class PairAgreement:
    """The F1 between the two labels of the photograph `image`."""

    image: str
    first_by: str
    second_by: str
    f1: float
    adjudicated: bool


@dataclass(frozen=True)
class GraderAgreement:
    """One grader's mean F1 against the other grader, over the photographs that they shared."""

    name: str
    pair_count: int
    mean_f1: float


@dataclass(frozen=True, kw_only=True)
class MeasureAgreement(Agreement):
    """The agreement of a column of measurements.csv. `bias` is second minus first."""

    name: str


@dataclass(frozen=True)
class AgreementReport:
    """The agreement by photograph, by grader and by measure."""

    pairs: list[PairAgreement]
    graders: list[GraderAgreement]
    measures: list[MeasureAgreement]


class _PairMeasures(BaseModel):
    f1: float
    # Empty if the mask cannot be measured.
    first: dict[str, float | None]
    second: dict[str, float | None]


def compute_grader_agreement(study: Study) -> AgreementReport:
    """Compare each pair's independent labels. Their measures are cached."""
    pairs, pair_measures = [], []
    f1_by_grader: dict[str, list[float]] = defaultdict(list)
    for record, pair in study.double_grading.get_status().pairs:
        try:
            result = _load_pair_measures(study, record, pair)
        except (ImageError, StudyError) as error:
            logger.warning("%s is left out of the graders' agreement: %s", record.path, error)
            continue
        first_by, second_by = pair.get_grader_names(record)
        pairs.append(PairAgreement(record.id, first_by, second_by, result.f1, pair.is_adjudicated))
        pair_measures.append(result)
        for name in (first_by, second_by):
            f1_by_grader[name].append(result.f1)
    graders = [
        GraderAgreement(name, len(values), float(np.mean(values)))
        for name, values in sorted(f1_by_grader.items())
    ]
    measures = []
    for name in COMPARED_MEASURES:
        values = np.array([(each.second.get(name), each.first.get(name)) for each in pair_measures])
        measures.append(MeasureAgreement(name=name, **asdict(compute_agreement(values))))
    return AgreementReport(pairs, graders, measures)


def _load_pair_measures(study: Study, record: Record, pair: LabelPair) -> _PairMeasures:
    key = CacheKey.from_parts(record.fingerprint, (pair.first.sha256, pair.second.sha256))
    path = study.directory.internal_directory / CACHE_DIRECTORY / f"{key.stem}.json"
    with contextlib.suppress(OSError, ValidationError):
        return _PairMeasures.model_validate_json(path.read_bytes())
    comparison = PairComparison.from_versions(study, record, pair.first, pair.second)
    pixels = study.load_image(record).pixels
    localization = locate_fundus(pixels)
    image, sides = localization.correct_polarity(pixels), {}
    for side, mask in (("first", comparison.first_mask), ("second", comparison.second_mask)):
        try:
            measures = measure_vessels(mask, localization.fov, image)[0]
            sides[side] = {name: getattr(measures, name) for name in COMPARED_MEASURES}
        except ImageError:
            sides[side] = {}
    result = _PairMeasures(f1=comparison.compute_f1(), **sides)
    with contextlib.suppress(OSError):
        write_atomically(path, result.model_dump_json().encode())
    return result
