"""Adapters to MONAI Label's interfaces."""
