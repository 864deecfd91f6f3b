"""The one path from a photograph to its arteries, veins, disc and fovea."""

import functools
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from retina_vessels.anatomy.classification import MIN_CONFIDENCE, classify_pixels
from retina_vessels.anatomy.result import Anatomy
from retina_vessels.anatomy.topology import VesselTopology
from retina_vessels.errors import ImageError, ModelError, NotAFundusError
from retina_vessels.inference import Segmentation, Segmenter
from retina_vessels.inference.artery_vein import check_artery_vein_model, predict_artery_probability
from retina_vessels.inference.backends import create_backend
from retina_vessels.inference.localizer import Localization, locate_fundus, refine_landmarks
from retina_vessels.inference.localizer_inputs import ImageType
from retina_vessels.inference.predictor import Predictor
from retina_vessels.io import Photograph, convert_to_rgb, read_photograph
from retina_vessels.models.registry import ARTERY_VEIN_MODEL, get_weights_path
from retina_vessels.models.serialization import Model, read_metadata
from retina_vessels.types import Mask, RgbImage
from retina_vessels.utils.files import compute_sha256

UNCLASSIFIABLE_FLAG = "arteries and veins not classified: not a standard colour photograph"
# A grey image's channels differ by less than this many levels, on average.
MIN_COLOUR_LEVELS = 1

_load_lock = threading.Lock()


class AnatomySegmenter:
    """Classifies vessels and locates the disc and fovea. One instance may serve several threads.

    Example:
        >>> anatomy = AnatomySegmenter.load()("photograph.jpg")
        >>> anatomy.artery, anatomy.vein, anatomy.disc, anatomy.fovea
    """

    def __init__(self, predictor: Predictor, load_segmenter: Callable[[], Segmenter]) -> None:
        metadata = predictor.model.metadata
        check_artery_vein_model(metadata)
        self.predictor = predictor
        self.name, self.version = metadata.config.name, str(metadata.version)
        self.training_image_hashes = frozenset(metadata.training_image_hashes)
        self._load_segmenter = functools.cache(load_segmenter)

    @classmethod
    def load(
        cls,
        model: str | Path = ARTERY_VEIN_MODEL,
        *,
        flips: bool = False,
        device: str = "auto",
        threads: int | None = None,
        weights: Callable[[str | Path], Path] = get_weights_path,
    ) -> "AnatomySegmenter":
        """Load an artery/vein model. The arguments are those of `Segmenter.load`.

        Raises:
            ModelError: the weights are unusable, or belong to another kind of model.
        """
        path = weights(model)
        check_artery_vein_model(read_metadata(path))
        loaded = Model.load(path)
        predictor = Predictor(loaded, create_backend(loaded, device, threads), flips=flips)
        return cls(predictor, functools.partial(Segmenter.load, device=device, threads=threads))

    def __call__(
        self,
        photograph: str | os.PathLike[str] | Photograph | ArrayLike,
        vessels: Segmentation | ArrayLike | None = None,
        *,
        force: bool = False,
    ) -> Anatomy:
        """Classify the vessels of a file, or of an H×W×3 RGB or H×W grey array.

        Args:
            photograph: the photograph.
            vessels: its `Segmentation`, or any H×W mask, in which all but 0 is vessel. If None,
                the pretrained default model segments the photograph.
            force: whether to accept an image that does not look like a fundus photograph.

        Raises:
            ImageError: `photograph` cannot be read, or `vessels` has another size.
            NotAFundusError: it is blank or shows something else, unless `force` is set.
        """
        if isinstance(photograph, str | os.PathLike):
            photograph = read_photograph(Path(photograph))
        pixels = (
            photograph.pixels if isinstance(photograph, Photograph) else convert_to_rgb(photograph)
        )
        if vessels is None:
            vessels = self._load_segmenter()(pixels, force=force)
        mask = vessels.mask if isinstance(vessels, Segmentation) else np.array(vessels, bool)
        if mask.shape != pixels.shape[:2]:
            raise ImageError(f"expected vessels of shape {pixels.shape[:2]}, got {mask.shape}")
        if isinstance(vessels, Segmentation):
            localization = vessels.localization
        else:
            localization = locate_fundus(pixels)
            if localization.rejection_reason and not force:
                raise NotAFundusError(localization.rejection_reason)
        return self.classify_vessels(pixels, mask, refine_landmarks(pixels, localization))

    def classify_vessels(
        self,
        image: RgbImage,
        mask: Mask,
        localization: Localization,
        min_confidence: float = MIN_CONFIDENCE,
    ) -> Anatomy:
        """Classify the H×W bool `mask` of an H×W×3 `image`, and keep `localization` as it is.

        A segment whose class is less probable than `min_confidence` stays unclassified.
        """
        topology = VesselTopology.from_mask(mask, localization.fov.diameter)
        if not _is_classifiable(image, localization):
            masks = np.zeros((2, *mask.shape), bool)
            return Anatomy(masks, topology, localization, self.version, (UNCLASSIFIABLE_FLAG,))
        evidence = predict_artery_probability(self.predictor, image, localization.fov)
        masks = classify_pixels(topology, *evidence, min_confidence)
        return Anatomy(masks, topology, localization, self.version)


@dataclass(frozen=True)
class AnatomySegmenterSpec:
    """The arguments of `AnatomySegmenter.load`, pinned to the SHA-256 of the weights file."""

    name: str
    version: str
    # The pretrained model is given by name, since a worker has its own copy of the package.
    model: str
    digest: str
    flips: bool
    device: str
    threads: int | None = None

    @classmethod
    def from_model(
        cls,
        model: str | Path = ARTERY_VEIN_MODEL,
        *,
        flips: bool = False,
        device: str = "auto",
        weights: Callable[[str | Path], Path] = get_weights_path,
    ) -> "AnatomySegmenterSpec":
        """Resolve the arguments of `AnatomySegmenter.load`. A later promotion has no effect."""
        path = weights(model).resolve()
        metadata = read_metadata(path)
        check_artery_vein_model(metadata)
        is_pretrained = path == get_weights_path(ARTERY_VEIN_MODEL).resolve()
        source = ARTERY_VEIN_MODEL if is_pretrained else str(path)
        digest = compute_sha256(path)
        return cls(metadata.config.name, str(metadata.version), source, digest, flips, device)

    def load(self) -> AnatomySegmenter:
        """Return the segmenter, which each process loads once."""
        with _load_lock:
            return _load_anatomy_segmenter(self)


@functools.lru_cache(1)
def _load_anatomy_segmenter(spec: AnatomySegmenterSpec) -> AnatomySegmenter:
    path = get_weights_path(spec.model)
    if not path.is_file() or compute_sha256(path) != spec.digest:
        raise ModelError(f"a worker lacks the weights of {spec.name}, or has other ones")
    return AnatomySegmenter.load(path, flips=spec.flips, device=spec.device, threads=spec.threads)


def _is_classifiable(image: RgbImage, localization: Localization) -> bool:
    """Whether `image` has colour, without which about one classified pixel in five is wrong."""
    has_colour = np.ptp(image[::16, ::16], axis=2).mean() >= MIN_COLOUR_LEVELS
    image_type = localization.image_type
    # A rejected image gets here only by force, which overrides its type.
    return has_colour and (image_type is ImageType.COLOUR or bool(localization.rejection_reason))
