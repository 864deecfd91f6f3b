"""Convert a study's vessel label to a training `Sample`, with the masks of its corrections."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from retina_vessels.data.sample import Sample
from retina_vessels.errors import DataError
from retina_vessels.inference import Segmenter
from retina_vessels.io import encode_png
from retina_vessels.learning.region_labels import check_regions
from retina_vessels.quality.label_check import find_label_problem
from retina_vessels.studies import LabelVersion, Record, Study
from retina_vessels.studies.records import rasterize_regions
from retina_vessels.utils.files import write_files_atomically

MIN_UNCERTAIN_PROBABILITY = 0.05
MAX_UNCERTAIN_PROBABILITY = 0.95


class PreparedSample(NamedTuple):
    """A sample and, for a partial label, the number of regions in use and why others are not."""

    sample: Sample
    region_count: int = 0
    excluded_regions: str | None = None


def write_vessel_sample(
    study: Study,
    record: Record,
    version: LabelVersion,
    path_prefix: Path,
    *,
    pretrained: Segmenter,
    parent: Segmenter,
) -> PreparedSample:
    """Check a label and write a copy of it, which later submissions do not change.

    Args:
        study: the study that holds the label.
        record: the labelled photograph.
        version: the label.
        path_prefix: the written files are `<path_prefix>.<kind>.png`.
        pretrained: the pretrained default model, which is the label check's reference.
        parent: the model version that is being fine-tuned.

    Raises:
        DataError: the label check rejects the label, or all of its regions.
    """
    photograph, label = study.load_image(record), study.labels.mask(record, version)
    reference = pretrained(photograph, force=True)
    regions = None
    if version.reviewed_regions:
        regions, problem = check_regions(label, reference, version.reviewed_regions)
    else:
        problem = find_label_problem(label, reference)
    if problem and not regions:
        raise DataError(problem)
    prediction = study.labels.load_prediction(record, version)
    if prediction is None:
        # The label was imported, and may be a corrected output of `segment`.
        candidates = [reference.mask, parent(photograph, force=True).mask]
        prediction = min(candidates, key=lambda mask: np.count_nonzero(mask != label))
    if regions:
        # An unchanged pixel of a reviewed region is confirmed, so none is marked uncertain.
        masks = {"reviewed": rasterize_regions(regions, label.shape)}
        label = np.where(masks["reviewed"], label, prediction)
    else:
        probability = reference.probability
        masks = {
            "uncertain": (probability > MIN_UNCERTAIN_PROBABILITY)
            & (probability < MAX_UNCERTAIN_PROBABILITY)
        }
    masks |= {"label": label, "corrected": label != prediction}
    paths = {kind: path_prefix.with_suffix(f".{kind}.png") for kind in masks}
    write_files_atomically({paths[kind]: encode_png(mask) for kind, mask in masks.items()})
    sample = Sample(
        dataset="study",
        name=record.id,
        image=photograph.path,
        label=paths["label"],
        fov=None,
        subject=record.id,
        corrected=paths["corrected"],
        uncertain=paths.get("uncertain"),
        reviewed=paths.get("reviewed"),
    )
    return PreparedSample(sample, len(regions or ()), problem)
