"""Withdrawals: empty Segmentations that record the deletion of a label.

DICOMweb has no standard deletion, and archives rarely allow one.
"""

import pydicom

from retina_vessels.io.formats.dicom_seg import VESSEL_CONTENT_LABEL, DicomLabel, decode_dicom_seg
from retina_vessels.studies import ANATOMY, FINAL

# With a content label of its own, no reader takes a withdrawal for an empty vessel label.
_CONTENT_LABELS = {FINAL: "WITHDRAWN", ANATOMY: "WITHDRAWN_AV"}
_SUBJECTS = {FINAL: "vessels", ANATOMY: "anatomy"}


def mark_as_withdrawal(segmentation: pydicom.Dataset, tag: str) -> None:
    """Turn the Segmentation of an empty mask into a withdrawal of `tag`'s labels, in place."""
    segmentation.ContentLabel = _CONTENT_LABELS[tag]
    segmentation.SeriesDescription = f"Retinal {_SUBJECTS[tag]}, earlier labels withdrawn"


def decode_label_or_withdrawal(
    segmentation: pydicom.Dataset,
) -> tuple[DicomLabel | None, str | None]:
    """Return what `decode_dicom_seg` does, and the tag that it withdraws. Changes the data set."""
    content_label = segmentation.get("ContentLabel")
    withdrawn_tag = next(
        (tag for tag, own in _CONTENT_LABELS.items() if own == content_label), None
    )
    if withdrawn_tag:
        segmentation.ContentLabel = VESSEL_CONTENT_LABEL
    return decode_dicom_seg(segmentation), withdrawn_tag
