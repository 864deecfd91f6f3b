"""Acquisition scores for active learning."""
