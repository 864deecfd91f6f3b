"""A plausibility check of the optic disc's size, which sets the zones of every calibre measure."""

from retina_vessels.inference.localizer import Localization

DISC_SIZE_FLAG = "the disc's outline needs review"
# The distance to the fovea is about 2.5 disc diameters. Atrophy in the outline lowers the ratio.
MIN_FOVEA_DISTANCE_DIAMETERS = 1.7
MAX_FOVEA_DISTANCE_DIAMETERS = 4.2
# Of the field's diameter, if there is no fovea. A disc spans about 0.21 of a 30° field.
MAX_DISC_DIAMETER_FRACTION = 0.25


def is_disc_size_plausible(localization: Localization) -> bool:
    """Return whether the disc's diameter fits the fovea's distance or the field.

    It is True for an annotated disc, and if there is none.
    """
    disc, fovea = localization.disc, localization.fovea
    if disc is None or disc.is_annotated:
        return True
    if fovea is None:
        return disc.diameter <= MAX_DISC_DIAMETER_FRACTION * localization.fov.diameter
    distance = disc.compute_relative_distance(fovea)
    return MIN_FOVEA_DISTANCE_DIAMETERS <= distance <= MAX_FOVEA_DISTANCE_DIAMETERS
