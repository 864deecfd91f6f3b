"""Synchronize a study with a DICOMweb archive: fetch photographs and labels, and send labels."""

from retina_vessels.dicomweb.sync import ArchiveSync

__all__ = ["ArchiveSync"]
