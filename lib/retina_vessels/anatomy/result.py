"""The arteries, veins and landmarks of one photograph."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from retina_vessels.anatomy.topology import VesselTopology
from retina_vessels.inference.localizer import Localization
from retina_vessels.types import Mask


@dataclass(frozen=True)
class Anatomy:
    """The classes of a vessel mask, with the disc, fovea and eye. Masks are H×W bool.

    Attributes:
        masks: 2×H×W bool in the order of `ARTERY_VEIN_SCHEMA`. A crossing is in both.
        topology: the graph of the vessel mask, which the editing operations take.
        localization: the field of view and the refined landmarks.
        version: the artery/vein model's version: "0" if pretrained.
        flags: findings that belong in a quality status.
    """

    masks: Mask
    topology: VesselTopology
    localization: Localization
    version: str = "0"
    flags: tuple[str, ...] = ()

    @property
    def artery(self) -> Mask:
        """The arteries, with their crossings."""
        return self.masks[0]

    @property
    def vein(self) -> Mask:
        """The veins, with their crossings."""
        return self.masks[1]

    @property
    def vessels(self) -> Mask:
        """The mask that was classified: the union of `artery`, `vein` and `unclassified`."""
        return self.topology.mask

    @cached_property
    def unclassified(self) -> Mask:
        """The vessels whose class is uncertain."""
        return self.vessels & ~(self.artery | self.vein)

    @cached_property
    def disc(self) -> Mask:
        """The optic disc; empty if it is out of the field or uncertain."""
        disc, shape = self.localization.disc, self.vessels.shape
        return np.zeros(shape, bool) if disc is None else disc.to_mask(shape)

    @property
    def fovea(self) -> tuple[float, float] | None:
        """The fovea's (x, y); None if it is out of the field or uncertain."""
        return self.localization.fovea

    @property
    def eye(self) -> str | None:
        """`L` or `R`; None if it is uncertain."""
        return self.localization.eye
