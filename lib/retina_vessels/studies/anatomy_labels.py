"""Store and read a photograph's arteries, veins, optic disc and fovea.

The vessel label decides what is a vessel. A stored anatomy label is never rewritten: it is fitted
to the current vessel label whenever it is read.
"""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from retina_vessels.io import Photograph, read_mask
from retina_vessels.io.label_codec import LabelFile, encode_label, read_label_file
from retina_vessels.labels import ARTERY_VEIN_SCHEMA
from retina_vessels.models.registry import ARTERY_VEIN_MODEL
from retina_vessels.studies.label_schemas import ANATOMY_SCHEMA
from retina_vessels.studies.labels import Labels
from retina_vessels.studies.landmarks import Landmarks
from retina_vessels.studies.records import ANATOMY, FINAL, LabelVersion, Record
from retina_vessels.types import Mask

if TYPE_CHECKING:
    from retina_vessels.anatomy import Anatomy
    from retina_vessels.inference.localizer import Localization

# In the `info` of a label that corrects the model's result.
STARTED_FROM_MODEL = {"started_from": ARTERY_VEIN_MODEL}


@dataclass(frozen=True)
class VesselClasses:
    """An H×W bool mask of `vessels`, and the 2×H×W artery and vein `masks` within it."""

    masks: Mask
    vessels: Mask

    @classmethod
    def from_file(cls, label: LabelFile) -> "VesselClasses":
        """Return the content of a decoded artery/vein map."""
        return cls(label.masks, label.masks.any(0) | label.unclassified)

    def fit_to(self, vessels: Mask) -> "VesselClasses":
        """Return the classes of another H×W vessel mask of the same photograph.

        Removed pixels lose their class. Added pixels take that of the segment that they widen or
        extend, and new segments are unclassified.
        """
        if not (vessels & ~self.vessels).any():
            return VesselClasses(self.masks & vessels, vessels)
        # Imported here, since opening a study does not need the graph and inference code.
        from retina_vessels.anatomy.class_transfer import transfer_classes
        from retina_vessels.anatomy.topology import VesselTopology

        fov_diameter = max(np.ptp(np.flatnonzero(vessels.any(axis))) + 1 for axis in (0, 1))
        topology = VesselTopology.from_mask(vessels, float(fov_diameter))
        return VesselClasses(transfer_classes(topology, self.masks, self.vessels), vessels)

    def encode_png(self) -> bytes:
        """Return an RGB PNG: red artery, blue vein, green crossing, white unclassified."""
        return encode_label(self.masks, ARTERY_VEIN_SCHEMA, self.vessels)


@dataclass(frozen=True)
class AnatomyLabel:
    """An anatomy label and the vessel label beside it. It is picklable, and needs no `Study`.

    Attributes:
        path: the artery/vein map, which later submissions do not change.
        number: its version number.
        user_name: the grader.
        landmarks: its disc and fovea.
        vessel_path: the current vessel label, if there is one.
    """

    path: Path
    number: int
    user_name: str
    landmarks: Landmarks
    vessel_path: Path | None

    def read_stored_classes(self, photograph: Photograph) -> VesselClasses:
        """Return the classes as they were submitted, with the vessels that were marked then."""
        return VesselClasses.from_file(read_label_file(self.path, ARTERY_VEIN_SCHEMA, photograph))

    def load_classes(self, photograph: Photograph, vessels: Mask | None = None) -> VesselClasses:
        """Return the classes of the H×W `vessels`: by default the vessel label's, or its own."""
        if vessels is None and self.vessel_path:
            vessels = read_mask(self.vessel_path, photograph, validate=False)
        stored = self.read_stored_classes(photograph)
        return stored if vessels is None else stored.fit_to(vessels)

    def load_anatomy(
        self, photograph: Photograph, localization: "Localization", vessels: Mask | None = None
    ) -> "Anatomy":
        """Return the label in the form of a model's result. No network runs.

        Args:
            photograph: the label's photograph.
            localization: its field of view, and the landmarks that the label does not annotate.
            vessels: as for `load_classes`.
        """
        from retina_vessels.anatomy import Anatomy, VesselTopology

        classes = self.load_classes(photograph, vessels)
        topology = VesselTopology.from_mask(classes.vessels, localization.fov.diameter)
        return Anatomy(classes.masks, topology, self.correct_localization(localization))

    def correct_localization(self, localization: "Localization") -> "Localization":
        """Return `localization` with the grader's disc and fovea, and the eye that they imply."""
        from retina_vessels.inference.localizer_landmarks import OpticDisc

        landmarks = self.landmarks
        changes: dict[str, Any] = dict.fromkeys(landmarks.annotated)
        # In a `Localization`, pixel (0, 0) spans 0 to 1.
        if fovea := landmarks.fovea:
            changes["fovea"] = fovea[0] + 0.5, fovea[1] + 0.5
        if disc := landmarks.disc:
            (x, y), diameter = disc.measure_circle()
            outline = np.add(disc.vertices, 0.5)
            changes["disc"] = OpticDisc((x + 0.5, y + 0.5), diameter, outline, is_annotated=True)
        return replace(localization, **changes, eye=landmarks.derive_eye() or localization.eye)


class AnatomyLabels:
    """The labels of a study under the tag `anatomy`. `Labels` deletes and restores them."""

    def __init__(self, labels: Labels) -> None:
        self._labels = labels

    def is_enabled(self) -> bool:
        """Return whether the study has ever stored an anatomy label."""
        return self._labels.get_schema(ANATOMY) == ANATOMY_SCHEMA

    def is_tag_available(self) -> bool:
        """Return False if the study already keeps other labels under the tag `anatomy`."""
        return self.is_enabled() or not self._labels.is_tag_in_use(ANATOMY)

    def get_label(self, record: Record) -> AnatomyLabel | None:
        """Return a photograph's current anatomy label, or None if it has none."""
        version, vessels = record.labels.get(ANATOMY), record.labels.get(FINAL)
        if not version or not self.is_enabled():
            return None
        return AnatomyLabel(
            self._labels.get_stable_path(record, version),
            version.number,
            version.user_name,
            Landmarks.from_version(version),
            self._labels.get_stable_path(record, vessels) if vessels else None,
        )

    def save_classes(
        self, record: Record, classes: VesselClasses, landmarks: Landmarks, **options: Any
    ) -> LabelVersion:
        """Like `save_file`, for arrays. Class pixels outside `classes.vessels` are dropped."""
        clipped = replace(classes, masks=classes.masks & classes.vessels)
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "anatomy.png")
            path.write_bytes(clipped.encode_png())
            return self.save_file(record, path, landmarks, **options)

    def save_file(
        self, record: Record, file: Path, landmarks: Landmarks | None = None, **options: Any
    ) -> LabelVersion:
        """Store a red/blue map or a 0/1/2 label map as a new version.

        Args:
            record: the photograph.
            file: the artery/vein map.
            landmarks: its disc and fovea. Unknown ones are taken from the current version.
            **options: `user_name`, `info`, `name` and `image_hash` of `Labels.save`.
        """
        current = Landmarks.from_version(record.labels.get(ANATOMY))
        landmarks = landmarks.merge_over(current) if landmarks else current
        return self._labels.save(
            record.id,
            file,
            tag=ANATOMY,
            schema=ANATOMY_SCHEMA,
            classes=landmarks.label_classes,
            points=landmarks.points,
            outlines=landmarks.outlines,
            **options,
        )
