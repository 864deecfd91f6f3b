"""Compare the measures of a model's masks with those of the annotations."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from retina_vessels.anatomy import AnatomySegmenterSpec
from retina_vessels.data.sample import Sample
from retina_vessels.errors import ImageError
from retina_vessels.evaluation.evaluator import GroupKey
from retina_vessels.inference import Segmentation
from retina_vessels.io import read_photograph
from retina_vessels.io.csv import write_csv
from retina_vessels.measurement.agreement import compute_agreement
from retina_vessels.measurement.anatomy_columns import CLASS_NAMES
from retina_vessels.measurement.image_measurement import AnatomySource, measure
from retina_vessels.measurement.vessel_metrics import measure_vessels
from retina_vessels.types import FloatArray, Mask, RgbImage
from retina_vessels.utils.files import compute_sha256

logger = logging.getLogger(__name__)

COMPARED_MEASURES = (
    *("vessel_density", "length_density", "fractal_dimension", "centre_line_fractal_dimension"),
    *("width_median_px", "mask_width_median_px", "width_iqr_px", "tortuosity_median"),
    *("curvature_median", "branch_points", "end_points", "branching_angle_median"),
)
COMPARED_ANATOMY_MEASURES = (
    *("crae_px", "crve_px", "avr"),
    *(
        f"{class_name}_{name}"
        for name in ("width_median_px", "vessel_density", "tortuosity_weighted")
        for class_name in CLASS_NAMES
    ),
)
_PLOT_COLUMN_COUNT = 4
_PLOT_ROW_HEIGHT_INCHES = 3

Values = dict[str, Any]


class MeasureComparison:
    """Collects the measures of predictions and annotations, by data set and class.

    Args:
        artery_vein_annotations: by photograph. Those that have one get
            `COMPARED_ANATOMY_MEASURES` too.
        anatomy_model: classifies the predicted vessels of those. By default, the pretrained model.
    """

    def __init__(
        self,
        artery_vein_annotations: Mapping[Path, AnatomySource] | None = None,
        anatomy_model: AnatomySegmenterSpec | None = None,
    ) -> None:
        self._annotations = artery_vein_annotations or {}
        self._anatomy_model = anatomy_model
        self._entries: dict[GroupKey, list[tuple[str, Values, Values]]] = defaultdict(list)

    def add_masks(
        self,
        sample: Sample,
        class_name: str,
        image: RgbImage,
        result: Segmentation,
        mask: Mask,
        truth: Mask,
    ) -> None:
        """Measure the H×W predicted `mask` and annotated `truth`; warn if either cannot be."""
        localization = result.localization
        image = localization.correct_polarity(image)
        try:
            predicted, annotated = (
                asdict(measure_vessels(each, localization.fov, image)[0]) for each in (mask, truth)
            )
        except ImageError as error:
            logger.warning("%s is left out of the measures' agreement: %s", sample.name, error)
            return
        if sample.image in self._annotations and class_name == result.schema.names[0]:
            try:
                predicted_anatomy, annotated_anatomy = self._measure_anatomy(sample.image, result)
                predicted, annotated = predicted | predicted_anatomy, annotated | annotated_anatomy
            except ImageError as error:
                logger.warning("%s is left out of the artery/vein measures: %s", sample.name, error)
        self._entries[GroupKey(sample.dataset, class_name)].append(
            (sample.name, predicted, annotated)
        )

    def build_rows(self) -> list[dict[str, Any]]:
        """Return a row for each data set, class and measure, with the fields of `Agreement`."""
        return [
            {"dataset": key.dataset, "class": key.class_name, "measure": name}
            | asdict(compute_agreement(self._get_pairs(key, name)))
            for key in self._entries
            for name in self._list_measures([key])
        ]

    def write_report(self, output_directory: Path) -> None:
        """Write agreement.csv, measures_by_image.csv and bland_altman.png, if there is a pair."""
        if not self._entries:
            return
        write_csv(output_directory / "agreement.csv", self.build_rows())
        image_rows = [
            {"dataset": key.dataset, "class": key.class_name, "image": image, "source": source}
            | values
            for key, entries in self._entries.items()
            for image, predicted, annotated in entries
            for source, values in (("model", predicted), ("annotation", annotated))
        ]
        columns = dict.fromkeys(name for row in image_rows for name in row)
        write_csv(output_directory / "measures_by_image.csv", [columns | r for r in image_rows])
        self._draw_bland_altman().savefig(output_directory / "bland_altman.png", dpi=110)

    def _measure_anatomy(self, path: Path, result: Segmentation) -> list[Values]:
        """Return the model's and the annotation's artery/vein measures, as `measure` gives them."""
        segmenter = (self._anatomy_model or AnatomySegmenterSpec.from_model()).load()
        if compute_sha256(path) in segmenter.training_image_hashes:
            raise ImageError(f"{segmenter.name} was trained or validated on it")
        photograph = read_photograph(path)
        prediction = measure(photograph, result.mask, reference=result, anatomy_segmenter=segmenter)
        localization = (
            prediction.anatomy.localization if prediction.anatomy else result.localization
        )
        anatomy = self._annotations[path].load_anatomy(photograph, localization)
        annotation = measure(
            photograph,
            anatomy.vessels,
            reference=result,
            anatomy_segmenter=segmenter,
            anatomy=anatomy,
        )
        return [
            {name: each.anatomy_measures[name] for name in COMPARED_ANATOMY_MEASURES}
            for each in (prediction, annotation)
        ]

    def _list_measures(self, keys: Iterable[GroupKey]) -> list[str]:
        known = {name for key in keys for _, values, _ in self._entries[key] for name in values}
        return [name for name in (*COMPARED_MEASURES, *COMPARED_ANATOMY_MEASURES) if name in known]

    def _get_pairs(self, key: GroupKey, name: str) -> FloatArray:
        return np.array(
            [[each.get(name) for each in pair] for _, *pair in self._entries[key]], float
        )

    def _draw_bland_altman(self) -> Figure:
        names = self._list_measures(self._entries)
        row_count = math.ceil(len(names) / _PLOT_COLUMN_COUNT)
        height = row_count * _PLOT_ROW_HEIGHT_INCHES
        figure = Figure(figsize=(14, height))
        figure.subplots_adjust(0.07, 0.7 / height, 0.98, 1 - 0.8 / height, 0.35, 0.35)
        figure.supxlabel("mean of the model's and the annotation's value")
        figure.supylabel("model − annotation, with the bias and 95% limits of agreement", x=0.005)
        for position, name in enumerate(names, 1):
            axes = figure.add_subplot(row_count, _PLOT_COLUMN_COUNT, position)
            axes.set_title(name, fontsize=10)
            axes.locator_params(nbins=4)
            axes.axhline(0, color="0.8", zorder=0)
            for index, key in enumerate(self._entries):
                pairs, colour = self._get_pairs(key, name), f"C{index}"
                axes.scatter(pairs.mean(1), pairs[:, 0] - pairs[:, 1], 14, colour)
                agreement = compute_agreement(pairs)
                lines = agreement.bias, agreement.lower_limit, agreement.upper_limit
                for value, style in zip(lines, ("-", "--", "--"), strict=True):
                    if value is not None:
                        axes.axhline(value, color=colour, linestyle=style, linewidth=1)
        labels = [", ".join(key) for key in self._entries]
        legend = figure.legend(figure.axes[0].collections, labels, loc="upper center", ncols=4)
        for text in legend.get_texts():
            text.set_parse_math(False)
        return figure
