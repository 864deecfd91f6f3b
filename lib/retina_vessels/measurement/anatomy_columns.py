"""The names and definitions of the landmark, artery and vein columns of measurements.csv."""

from retina_vessels.measurement.dictionary_entry import ColumnDefinition
from retina_vessels.measurement.zones import (
    ZONE_B,
    ZONE_B_CIRCLE_COUNT,
    ZONE_C,
    ZONE_C_CIRCLE_COUNT,
    Zone,
)

CLASS_NAMES = ("artery", "vein")
# The part of a column's name that follows the class, and its zone; None for the whole field.
ZONES_BY_INFIX: dict[str, Zone | None] = {"": None, "zone_b_": ZONE_B, "zone_c_": ZONE_C}

REGION_DEFINITIONS = {
    "vessel_density": ColumnDefinition("fraction", "vessel pixels over the region's pixels"),
    "width_median_px": ColumnDefinition(
        "px", "the median width in the photograph, weighted by length and visibility"
    ),
    "tortuosity_median": ColumnDefinition("ratio", "the median of the segments' arc over chord"),
    "tortuosity_weighted": ColumnDefinition(
        "ratio", "the length-weighted mean of arc over chord, on pieces of at most D/8"
    ),
    "curvature_mean": ColumnDefinition("rad/D", "the mean absolute curvature"),
    "tortuosity_density": ColumnDefinition(
        "1/D", "the length-weighted mean of Grisan's tortuosity density"
    ),
    "fractal_dimension": ColumnDefinition("", "the box-counting dimension of the mask"),
}


def _describe_zone(zone: Zone | None) -> str:
    if zone is None:
        return "in the whole field"
    return f"from {zone.inner - 0.5:g} to {zone.outer - 0.5:g} disc diameters beyond the disc"


_EQUIVALENT_METHOD = f"by Knudtson's formula; the mean over {ZONE_B_CIRCLE_COUNT} circles in zone B"

ANATOMY_DEFINITIONS = {
    "detected_eye": ColumnDefinition("", "L or R, as the photograph shows it"),
    "disc_x": ColumnDefinition("px", "the optic disc's centre, from the left pixel's centre"),
    "disc_y": ColumnDefinition("px", "the optic disc's centre, from the top pixel's centre"),
    "disc_diameter_px": ColumnDefinition("px", "the diameter of a circle with the disc's area"),
    "fovea_x": ColumnDefinition("px", "the fovea, from the left pixel's centre"),
    "fovea_y": ColumnDefinition("px", "the fovea, from the top pixel's centre"),
    "disc_fovea_distance_px": ColumnDefinition("px", "from the disc's centre to the fovea"),
    "crae_px": ColumnDefinition(
        "px", f"the central retinal artery equivalent {_EQUIVALENT_METHOD}"
    ),
    "crve_px": ColumnDefinition("px", f"the central retinal vein equivalent {_EQUIVALENT_METHOD}"),
    "avr": ColumnDefinition("ratio", "crae_px over crve_px"),
    **{
        f"{name}_temporal_angle": ColumnDefinition(
            "degrees",
            f"the angle at the disc's centre between the widest temporal {name} on each side of "
            f"the fovea; the median over {ZONE_C_CIRCLE_COUNT} circles in zone C",
        )
        for name in CLASS_NAMES
    },
    **{
        f"{name}_{infix}{measure}": ColumnDefinition(
            unit, f"{name} class, {_describe_zone(zone)}: {definition}"
        )
        for infix, zone in ZONES_BY_INFIX.items()
        for name in CLASS_NAMES
        for measure, (unit, definition) in REGION_DEFINITIONS.items()
    },
}
