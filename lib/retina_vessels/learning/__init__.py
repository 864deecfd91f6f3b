"""Adapt the models to a study's labels, and select the photographs to label next."""

from retina_vessels.learning.finetuning.job_runner import Retrainer

__all__ = ["Retrainer"]
