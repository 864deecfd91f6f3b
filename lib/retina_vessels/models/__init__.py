"""Pretrained models and the weights file format."""
