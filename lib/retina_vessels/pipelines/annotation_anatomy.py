"""Classify the vessels of a study's photograph for a grader, and apply the grader's clicks."""

import hashlib
import threading
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from retina_vessels.anatomy import (
    Anatomy,
    AnatomySegmenter,
    ClassPatch,
    UncertainClassRegion,
    VesselTopology,
    find_uncertain_class_regions,
    set_vessel_class,
)
from retina_vessels.anatomy.class_transfer import transfer_classes
from retina_vessels.inference.localizer import Localization, refine_landmarks
from retina_vessels.io import Photograph
from retina_vessels.models.registry import ARTERY_VEIN_MODEL
from retina_vessels.pipelines.annotation import Annotator, Point, StudyImage
from retina_vessels.studies.anatomy_labels import AnatomyLabel, VesselClasses
from retina_vessels.studies.landmarks import DiscOutline, Landmarks
from retina_vessels.types import Mask

# Eight graders, each with an open and a prefetched photograph of 8 megapixels.
MAX_CACHED_TOPOLOGY_PIXELS = 16 * 2**23
MAX_CACHED_PREDICTIONS = 32
# The serving version, and the pretrained one that labels are checked against.
MAX_LOADED_SEGMENTERS = 2


@dataclass(frozen=True)
class OpenedAnatomy:
    """What a grader needs to correct a photograph's anatomy.

    Attributes:
        masks: 2×H×W bool, the arteries and veins of the grader's vessel mask.
        landmarks: the disc and the fovea.
        eye: `L`, `R` or None.
        label: the current anatomy label, if any.
        is_from_label: whether the classes and landmarks are those of `label`.
        model_version: the serving version of the artery/vein model.
        flags: the model's findings about the photograph.
        uncertain_regions: the unclassified vessels near the disc.
    """

    masks: Mask
    landmarks: Landmarks
    eye: str | None
    label: AnatomyLabel | None
    is_from_label: bool
    model_version: int
    flags: tuple[str, ...]
    uncertain_regions: list[UncertainClassRegion]


class _MaskKey(NamedTuple):
    fingerprint: str
    mask_digest: bytes

    @classmethod
    def from_mask(cls, photograph: Photograph, mask: Mask) -> "_MaskKey":
        return cls(photograph.fingerprint, hashlib.sha256(np.packbits(mask).data).digest())


class _Prediction(NamedTuple):
    packed_masks: NDArray[np.uint8]
    flags: tuple[str, ...]


class AnatomyAnnotator:
    """Runs a study's artery/vein model, which it loads on first use. Thread-safe."""

    def __init__(self, annotator: Annotator) -> None:
        self._study, self._models = annotator.study, annotator.models
        self._segmenters: LRUCache[int, AnatomySegmenter] = LRUCache(MAX_LOADED_SEGMENTERS)
        self._localizations: LRUCache[str, Localization] = LRUCache(MAX_CACHED_PREDICTIONS)
        self._predictions: LRUCache[tuple[_MaskKey, int], _Prediction] = LRUCache(
            MAX_CACHED_PREDICTIONS
        )
        self._topologies: LRUCache[_MaskKey, VesselTopology] = LRUCache(
            MAX_CACHED_TOPOLOGY_PIXELS,
            lambda topology: min(topology.mask.size, MAX_CACHED_TOPOLOGY_PIXELS),
        )
        self._segmenters_lock, self._cache_lock = threading.Lock(), threading.Lock()

    def predict_anatomy(
        self, photograph: Photograph, vessels: Mask, version: int | None = None
    ) -> Anatomy:
        """Classify the H×W `vessels` with a model `version`, by default the serving one."""
        if version is None:
            version = self._study.models.get_serving_version(ARTERY_VEIN_MODEL)
        key, localization = _MaskKey.from_mask(photograph, vessels), self._localize(photograph)
        with self._cache_lock:
            cached = self._predictions.get((key, version))
        if cached:
            masks = np.unpackbits(cached.packed_masks, -1, vessels.shape[1]).view(bool)
            topology = self._load_topology(photograph, vessels)
            return Anatomy(masks, topology, localization, str(version), cached.flags)
        segmenter = self.load_segmenter(version)
        anatomy = segmenter.classify_vessels(photograph.pixels, vessels, localization)
        prediction = _Prediction(np.packbits(anatomy.masks, -1), anatomy.flags)
        with self._cache_lock:
            self._predictions[key, version], self._topologies[key] = prediction, anatomy.topology
        return anatomy

    def open_anatomy(
        self,
        image: StudyImage,
        vessels: Mask,
        draft: VesselClasses | None = None,
        draft_disc: DiscOutline | None = None,
        *,
        use_label: bool = True,
    ) -> OpenedAnatomy:
        """Return the anatomy of a vessel mask, which need not have been submitted.

        Args:
            image: the photograph.
            vessels: the grader's H×W vessel mask.
            draft: the grader's classes of an earlier vessel mask. They take precedence.
            draft_disc: the grader's disc, around which the uncertain regions are selected.
            use_label: whether a stored anatomy label takes precedence over the model.
        """
        predicted = self.predict_anatomy(image.photograph, vessels)
        topology, masks, localization = predicted.topology, predicted.masks, predicted.localization
        landmarks = Landmarks.from_anatomy(predicted)
        label = self._study.anatomy.get_label(image.record)
        if label and use_label:
            draft = draft or label.read_stored_classes(image.photograph)
            landmarks = label.landmarks.merge_over(landmarks)
            localization = label.correct_localization(localization)
        if draft:
            masks = transfer_classes(topology, draft.masks, draft.vessels, masks)
        regions = []
        if disc := draft_disc or landmarks.disc:
            regions = find_uncertain_class_regions(topology, masks, *disc.measure_circle())
        return OpenedAnatomy(
            masks=masks,
            landmarks=landmarks,
            eye=localization.eye,
            label=label,
            is_from_label=bool(label and use_label),
            model_version=int(predicted.version),
            flags=predicted.flags,
            uncertain_regions=regions,
        )

    def set_class(
        self,
        photograph: Photograph,
        classes: VesselClasses,
        point: Point,
        class_name: str | None,
        *,
        subtree: bool = False,
        disc_centre: tuple[float, float] | None = None,
    ) -> ClassPatch:
        """Apply `set_vessel_class`. The graph is built only when the vessel mask has changed."""
        topology = self._load_topology(photograph, classes.vessels)
        return set_vessel_class(
            topology, classes.masks, point, class_name, subtree=subtree, disc_centre=disc_centre
        )

    def _load_topology(self, photograph: Photograph, vessels: Mask) -> VesselTopology:
        key = _MaskKey.from_mask(photograph, vessels)
        with self._cache_lock:
            topology = self._topologies.get(key)
        if topology is None:
            topology = VesselTopology.from_mask(vessels, self._localize(photograph).fov.diameter)
            with self._cache_lock:
                self._topologies[key] = topology
        return topology

    def _localize(self, photograph: Photograph) -> Localization:
        with self._cache_lock:
            localization = self._localizations.get(photograph.fingerprint)
        if localization is None:
            coarse = self._models.load_reference(photograph).localization
            localization = refine_landmarks(photograph.pixels, coarse)
            with self._cache_lock:
                self._localizations[photograph.fingerprint] = localization
        return localization

    def load_segmenter(self, version: int | None = None) -> AnatomySegmenter:
        """Return the segmenter of a model `version`, by default the serving one."""
        if version is None:
            version = self._study.models.get_serving_version(ARTERY_VEIN_MODEL)
        with self._segmenters_lock:
            if version not in self._segmenters:
                weights = self._study.models.weights(ARTERY_VEIN_MODEL, version)
                self._segmenters[version] = AnatomySegmenter.load(
                    weights, device=self._models.device
                )
            return self._segmenters[version]
