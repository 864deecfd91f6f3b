"""The software and inference settings that a row of measures depends on."""

from dataclasses import dataclass

from retina_vessels import __version__
from retina_vessels.inference import Segmenter


@dataclass(frozen=True)
class Provenance:
    """The provenance columns of measurements.csv. The settings are None for a given mask."""

    software_version: str = __version__
    style: str | None = None
    flips: bool | None = None
    scale: float | None = None
    precision: str | None = None

    @classmethod
    def from_segmenter(cls, segmenter: Segmenter) -> "Provenance":
        """Record the settings of the `segmenter` that predicted the mask."""
        return cls(
            style=segmenter.style,
            flips=segmenter.flips,
            scale=float(segmenter.scale),
            precision=segmenter.precision,
        )
