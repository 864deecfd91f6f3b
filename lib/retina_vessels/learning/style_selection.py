"""Select a study's drawing style from its first label that was drawn afresh.

Each head of the pretrained default model is scored on that label. If another head than the default
wins, each model gets a version that is the pretrained model with that default style.
"""

import functools
import logging
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch
from pydantic import BaseModel, ValidationError

from retina_vessels.errors import ImageError, NotFoundError, StudyError
from retina_vessels.inference import Segmentation, Segmenter
from retina_vessels.inference.backends import TorchBackend
from retina_vessels.inference.predictor import Predictor
from retina_vessels.inference.result import build_speck_filter
from retina_vessels.io import Photograph
from retina_vessels.models.registry import DEFAULT_MODEL, MODEL_NAMES, get_weights_path
from retina_vessels.models.serialization import Model, read_metadata
from retina_vessels.quality.label_check import find_label_problem
from retina_vessels.studies import FINAL, LabelVersion, Record, Study
from retina_vessels.studies.model_store import PRETRAINED_VERSION, ModelVersion
from retina_vessels.types import Mask
from retina_vessels.utils.files import compute_sha256, write_atomically

logger = logging.getLogger(__name__)

TILES_PER_SIDE = 12
# Of `compute_median_difference`. Int8 rounding gives about 0.01, and annotations over 0.05.
MIN_AFRESH_DIFFERENCE = 0.03
# Below this F1, the photograph is too poor or the label too incomplete to compare the heads on.
MIN_STYLE_F1 = 0.65
# A smaller gain over the default style on one label is noise.
MIN_STYLE_GAIN = 0.003
# Bounds the duration of one call of `select_style_from_study`.
MAX_LABELS_PER_CALL = 16

ReferenceLoader = Callable[[Photograph], Segmentation]


class StyleSelection(BaseModel):
    """The selected style, the label that selected it, and each style's F1 on that label."""

    style: str
    image_id: str
    label_version: int
    f1_by_style: dict[str, float]


class StyleState(BaseModel):
    """The content of style.json. A `selection` is final, so a rollback is never undone."""

    selection: StyleSelection | None = None
    # By image id, the number of its newest label version that could not select a style.
    skipped_labels: dict[str, int] = {}


def select_style_from_label(
    study: Study, record: Record, version: LabelVersion, mask: Mask, reference: Segmentation
) -> str | None:
    """Select the study's style from a final label, unless the study already has one.

    Args:
        study: the study that holds the label.
        record: the labelled photograph.
        version: the label.
        mask: its H×W vessel mask.
        reference: the pretrained default model's result for the photograph.

    Returns:
        A notice for the user if this label selected the style, else None.
    """
    if not _is_selection_open(study):
        return None
    return _process_label(study, record, version, mask, lambda _: reference)


def select_style_from_study(
    study: Study, load_reference: ReferenceLoader | None = None
) -> str | None:
    """Try the oldest `MAX_LABELS_PER_CALL` final labels that no earlier call has examined.

    Args:
        study: the study.
        load_reference: returns the pretrained default model's result. By default, that model is
            loaded on the CPU when a label needs it.

    Returns:
        A notice for the user if a label selected the style, else None.
    """
    if not _is_selection_open(study):
        return None
    skipped_labels = read_style_state(study).skipped_labels
    records = [
        record
        for record in study.list_labelled_records()
        if skipped_labels.get(record.id) != record.labels[FINAL].number and not record.ungradable
    ]
    records.sort(key=lambda record: record.labels[FINAL].created_at)
    load_segmenter = functools.cache(lambda: Segmenter.load(device="cpu"))
    load_reference = load_reference or (lambda image: load_segmenter()(image, force=True))
    for record in records[:MAX_LABELS_PER_CALL]:
        version = record.labels[FINAL]
        try:
            mask = study.labels.mask(record, version)
            if notice := _process_label(study, record, version, mask, load_reference):
                return notice
        except (ImageError, NotFoundError, StudyError) as error:
            logger.warning("The label of %s cannot select a style: %s", record.id, error)
            _skip_label(study, record, version)
    return None


def read_style_state(study: Study) -> StyleState:
    """Read the study's style.json. A missing or damaged file gives the initial state."""
    try:
        return StyleState.model_validate_json(_get_state_path(study).read_bytes())
    except (FileNotFoundError, ValidationError):
        return StyleState()


def predict_style_masks(
    model: Model, photograph: Photograph, reference: Segmentation
) -> dict[str, Mask]:
    """Return the H×W mask of each style, from one forward pass in the field of `reference`."""
    # PyTorch, since exporting a graph for each head would take longer than this single pass.
    predictor = Predictor(model, TorchBackend(model, torch.device("cpu")))
    pixels = reference.localization.correct_polarity(photograph.pixels)
    inputs = predictor.preprocess(pixels, reference.crop_params.fov)
    params, masks = inputs.crop_params, {}
    planes = predictor.predict(inputs) * params.working_fov_mask
    for style, plane in zip(model.metadata.config.styles, planes, strict=False):
        thresholds = model.select_style(style).metadata.thresholds
        build_speck_filter(thresholds[0], params.working_fov).apply_in_place(plane)
        masks[style] = replace(
            reference, working_probabilities=plane[None], crop_params=params, thresholds=thresholds
        ).mask
    return masks


def compute_median_difference(label: Mask, prediction: Mask) -> float:
    """Return the median over tiles of 1 − F1, which local corrections do not raise."""
    changed, union = (
        cv2.resize(
            mask.astype(np.float32), (TILES_PER_SIDE, TILES_PER_SIDE), interpolation=cv2.INTER_AREA
        )
        for mask in (label ^ prediction, label | prediction)
    )
    has_vessels = union > 0
    differences = changed[has_vessels] / (2 * union - changed)[has_vessels]
    return float(np.median(differences)) if differences.size else 0


def _process_label(
    study: Study, record: Record, version: LabelVersion, mask: Mask, load_reference: ReferenceLoader
) -> str | None:
    f1_by_style = _score_styles(study, record, version, mask, load_reference)
    if not f1_by_style or max(f1_by_style.values()) < MIN_STYLE_F1:
        _skip_label(study, record, version)
        return None
    default_style = read_metadata(get_weights_path(DEFAULT_MODEL)).resolve_style(None)
    best_style = max(f1_by_style, key=f1_by_style.__getitem__)
    gain = f1_by_style[best_style] - f1_by_style[default_style]
    selection = StyleSelection(
        style=best_style if gain >= MIN_STYLE_GAIN else default_style,
        image_id=record.id,
        label_version=version.number,
        f1_by_style=f1_by_style,
    )
    with study.directory.locked():
        if not _is_selection_open(study):
            return None
        published = [
            model_version
            for name in _list_unversioned_models(study)
            if (model_version := _publish_style_version(study, name, selection, record, version))
        ]
        _write_state(study, StyleState(selection=selection))
    notice = _format_notice(selection, published)
    logger.info("%s", notice)
    return notice


def _score_styles(
    study: Study, record: Record, version: LabelVersion, mask: Mask, load_reference: ReferenceLoader
) -> dict[str, float]:
    """Return each style's F1, or nothing for a suspect label or a corrected prediction."""

    def is_correction_of(prediction: Mask) -> bool:
        return compute_median_difference(mask, prediction) < MIN_AFRESH_DIFFERENCE

    shown = study.labels.load_prediction(record, version)
    if shown is not None and is_correction_of(shown):
        return {}
    photograph = study.load_image(record)
    reference = load_reference(photograph)
    if find_label_problem(mask, reference) or is_correction_of(reference.mask):
        return {}
    if is_correction_of(threshold_to_area(reference, np.count_nonzero(mask))):
        return {}
    masks = predict_style_masks(Model.load(get_weights_path(DEFAULT_MODEL)), photograph, reference)
    # A label from elsewhere may be a corrected output of `segment --style`.
    if any(map(is_correction_of, masks.values())):
        return {}
    label = mask & reference.field_of_view
    label_area = np.count_nonzero(label)
    return {
        style: 2 * np.count_nonzero(predicted & label) / (np.count_nonzero(predicted) + label_area)
        for style, predicted in masks.items()
    }


def threshold_to_area(result: Segmentation, pixel_count: int) -> Mask:
    """Return about `pixel_count` most probable pixels: the mask of another sensitivity setting."""
    probability = result.probability
    # Every ninth pixel is enough to estimate the quantile.
    return probability > np.quantile(probability[::3, ::3], 1 - pixel_count / probability.size)


def _publish_style_version(
    study: Study, name: str, selection: StyleSelection, record: Record, label: LabelVersion
) -> ModelVersion | None:
    """Serve pretrained model `name` in the selected style, if it has that besides its default."""
    pretrained = Model.load(get_weights_path(name))
    style, default_style = selection.style, pretrained.metadata.resolve_style(None)
    if style == default_style or style not in pretrained.metadata.config.styles:
        return None
    config = pretrained.metadata.config.with_changes({"default_style": style})
    metadata = pretrained.metadata.model_copy(
        update={
            "config": config,
            "version": PRETRAINED_VERSION + 1,
            "training_image_hashes": sorted(
                {*pretrained.metadata.training_image_hashes, record.sha256}
            ),
        }
    )
    f1, default_f1 = selection.f1_by_style[style], selection.f1_by_style[default_style]
    # In the study, since `publish` renames the files into place.
    with tempfile.TemporaryDirectory(dir=study.directory.internal_directory) as directory:
        weights_path = Path(directory, "style.safetensors")
        Model(pretrained.network, metadata).save(weights_path)
        version = ModelVersion(
            model=name,
            version=metadata.version,
            parent=PRETRAINED_VERSION,
            user_name=label.user_name,
            promoted=True,
            style=style,
            reason=f"the {style} style fits the label of {record.id} best: F1 {f1:.3f}, "
            f"against {default_f1:.3f} for {default_style}",
            metrics={"f1_before": default_f1, "f1": f1},
            training={},
            validation={record.id: label.number},
            left_out={},
            config=config.model_dump(mode="json"),
            sha256=compute_sha256(weights_path),
        )
        return study.models.publish(version, weights_path)


def _format_notice(selection: StyleSelection, published: list[ModelVersion]) -> str:
    scores = ", ".join(f"{style} {f1:.3f}" for style, f1 in selection.f1_by_style.items())
    notice = (
        f"This study draws in the {selection.style} style (F1 on the label of "
        f"{selection.image_id}: {scores}). "
    )
    if not published:
        return notice + "No other style is clearly better, so the models are unchanged"
    names = ", ".join(version.model for version in published)
    return notice + f"Version {published[0].version} of {names} serves it; a rollback undoes this"


def _is_selection_open(study: Study) -> bool:
    # A running job has fixed its parent version. The label is examined after that job.
    return (
        not read_style_state(study).selection
        and bool(_list_unversioned_models(study))
        and not study.jobs.get_running()
    )


def _list_unversioned_models(study: Study) -> list[str]:
    list_numbers = study.models.list_version_numbers
    return [name for name in MODEL_NAMES if list_numbers(name) == [PRETRAINED_VERSION]]


def _skip_label(study: Study, record: Record, version: LabelVersion) -> None:
    with study.directory.locked():
        state = read_style_state(study)
        state.skipped_labels[record.id] = version.number
        _write_state(study, state)


def _get_state_path(study: Study) -> Path:
    return study.directory.internal_directory / "models" / "style.json"


def _write_state(study: Study, state: StyleState) -> None:
    content = state.model_dump_json().encode()
    write_atomically(_get_state_path(study), content, durable=bool(state.selection))
