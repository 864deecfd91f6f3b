"""Vessel measures of a mask or a photograph, and the HTML report of a cohort's measures."""

from retina_vessels.measurement.image_measurement import Measurement, measure
from retina_vessels.measurement.vessel_metrics import Measures, measure_mask

__all__ = ["Measurement", "Measures", "measure", "measure_mask"]
