"""A model and its settings, in a form that can be sent to another process."""

import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from retina_vessels.errors import ModelError
from retina_vessels.inference.segmenter import Segmenter, join_styles
from retina_vessels.models.registry import MODEL_NAMES, get_weights_path, split_models
from retina_vessels.models.serialization import read_metadata
from retina_vessels.utils.files import compute_sha256

_load_lock = threading.Lock()


@dataclass(frozen=True)
class SegmenterSpec:
    """The arguments of `Segmenter.load`, pinned to the SHA-256 of each weights file."""

    name: str
    version: str
    # A pretrained model is given by name, since a worker has its own copy of the package.
    members: tuple[str, ...]
    digests: tuple[str, ...]
    flips: bool
    scale: float
    device: str
    # The style that results record, and the argument that selects it.
    style: str
    requested_style: str | None
    threads: int | None = None

    @classmethod
    def from_model(
        cls,
        model: str | Path,
        *,
        style: str | None = None,
        flips: bool = False,
        scale: float = 1,
        device: str = "auto",
        weights: Callable[[str | Path], Path] = get_weights_path,
    ) -> "SegmenterSpec":
        """Resolve the arguments of `Segmenter.load`. A later promotion has no effect on it."""
        pretrained = {get_weights_path(name).resolve(): name for name in MODEL_NAMES}
        paths = [weights(member).resolve() for member in split_models(model)]
        metadata = list(map(read_metadata, paths))
        return cls(
            "+".join(member.config.name for member in metadata),
            "+".join(str(member.version) for member in metadata),
            tuple(pretrained.get(path, str(path)) for path in paths),
            tuple(map(compute_sha256, paths)),
            *(flips, scale, device, join_styles(metadata, style), style),
        )

    def load(self) -> Segmenter:
        """Return the segmenter, which each process loads once."""
        with _load_lock:
            return _load_segmenter(self)


# Two: `measure` alternates between a study's model and the reference of the label check.
@functools.lru_cache(2)
def _load_segmenter(spec: SegmenterSpec) -> Segmenter:
    paths = list(map(get_weights_path, spec.members))
    if tuple(path.is_file() and compute_sha256(path) for path in paths) != spec.digests:
        raise ModelError(f"a worker lacks the weights of {spec.name}, or has other ones")
    return Segmenter.load(
        paths,
        style=spec.requested_style,
        flips=spec.flips,
        scale=spec.scale,
        device=spec.device,
        threads=spec.threads,
    )
