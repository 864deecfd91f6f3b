"""Encode a vessel mask, and any further segments, as a DICOM Segmentation, and decode it."""

import copy
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pydicom
from highdicom import AlgorithmIdentificationSequence
from highdicom.seg import Segmentation, SegmentDescription
from pydicom.datadict import dictionary_VR
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid
from pydicom.valuerep import DA, DT, TM

from retina_vessels.errors import ImageError
from retina_vessels.io.decoded_image import check_size
from retina_vessels.labels import LabelClass
from retina_vessels.types import Mask

PRODUCT = "Retina Vessels"
VESSEL = Code("59820001", "SCT", "Blood vessel")
_ANATOMY = Code("91723000", "SCT", "Anatomical Structure")
_RETINA = Code("5665001", "SCT", "Retina")
_NETWORK = Code("123110", "DCM", "Artificial Intelligence")
VESSEL_CONTENT_LABEL = "VESSELS"
_ANATOMY_CONTENT_LABEL = "ANATOMY"
# These must match the photograph's. highdicom rejects values that real archives contain, such as
# the sex U, so it is given empty ones.
_COPIED_KEYWORDS = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("ReferringPhysicianName", "AccessionNumber", "StudyID", "StudyDate", "StudyTime"),
)
# highdicom needs these of a lossy photograph too, but they may not be written empty.
_COMPRESSION_KEYWORDS = ("LossyImageCompressionRatio", "LossyImageCompressionMethod")


@dataclass(frozen=True)
class DicomLabel:
    """A label decoded from a DICOM Segmentation."""

    mask: Mask
    # The H×W masks of the segments after the first, by their label.
    further_segments: dict[str, Mask]
    # The SOP Instance UIDs of the segmentation, and of its photograph.
    uid: str
    source: str
    user_name: str
    created_at: datetime


def encode_dicom_seg(
    mask: Mask,
    photograph: Path,
    *,
    uid: str,
    number: int,
    user_name: str,
    created_at: datetime,
    model: str,
    further_segments: Mapping[LabelClass, Mask] | None = None,
) -> Segmentation:
    """Build a binary DICOM Segmentation.

    Args:
        mask: H×W bool.
        photograph: the DICOM file that it references.
        uid: its SOP Instance UID.
        number: the label's version number.
        user_name: who submitted the label.
        created_at: when it was submitted.
        model: the model whose mask was corrected; empty for a label drawn without one.
        further_segments: an H×W bool mask for each further class, which needs a `dicom_code`.

    Raises:
        ImageError: the photograph has no study, series or instance UID.
    """
    further_segments = further_segments or {}
    codes = {"vessel": VESSEL} | {entry.name: _get_code(entry) for entry in further_segments}
    descriptions = [
        _describe_segment(index + 1, label, code, model)
        for index, (label, code) in enumerate(codes.items())
    ]
    subject = "anatomy" if further_segments else "vessels"
    source = _read_source_header(photograph)
    result = Segmentation(
        source_images=[_remove_spatial_attributes(source)],
        pixel_array=np.stack([mask, *further_segments.values()], axis=-1)[None],
        segmentation_type="BINARY",
        segment_descriptions=descriptions,
        series_instance_uid=generate_uid(entropy_srcs=[uid]),
        series_number=900 + number,
        sop_instance_uid=uid,
        instance_number=1,
        manufacturer=PRODUCT,
        manufacturer_model_name=PRODUCT,
        software_versions=version("retina-vessels"),
        device_serial_number="0",
        content_label=_ANATOMY_CONTENT_LABEL if further_segments else VESSEL_CONTENT_LABEL,
        series_description=f"Retinal {subject}, label version {number}",
        omit_empty_frames=False,
    )
    result.SpecificCharacterSet = "ISO_IR 192"
    result.ContentCreatorName = f"{_sanitize_text(user_name)}^"
    result.PatientOrientation = source.get("PatientOrientation", "")
    for keyword in (*_COPIED_KEYWORDS, *_COMPRESSION_KEYWORDS):
        if source.get(keyword):
            result[keyword] = source[keyword]
        elif keyword in _COMPRESSION_KEYWORDS:
            result.pop(keyword, None)
    # The zone also applies to the study's time, so it is the photograph's, or else this machine's.
    zone = source.get("TimezoneOffsetFromUTC")
    local = created_at.astimezone(datetime.strptime(zone, "%z").tzinfo if zone else None)
    result.ContentDate, result.ContentTime = DA(f"{local:%Y%m%d}"), TM(f"{local:%H%M%S.%f}")
    result.TimezoneOffsetFromUTC = f"{local:%z}"
    return result


def decode_dicom_seg(dataset: pydicom.Dataset) -> DicomLabel | None:
    """Decode a label that `encode_dicom_seg` wrote. Return None for any other object."""
    try:
        (source,) = dataset.ReferencedSeriesSequence[0].ReferencedInstanceSequence
        segments = {item.SegmentNumber: item for item in dataset.SegmentSequence}
        content_label = _ANATOMY_CONTENT_LABEL if len(segments) > 1 else VESSEL_CONTENT_LABEL
        is_own_format = (dataset.Manufacturer, dataset.ContentLabel) == (PRODUCT, content_label)
        is_reviewed = all(
            item.SegmentAlgorithmType in ("MANUAL", "SEMIAUTOMATIC") for item in segments.values()
        )
        frame_numbers = [
            frame.SegmentIdentificationSequence[0].ReferencedSegmentNumber
            for frame in dataset.PerFrameFunctionalGroupsSequence
        ]
        has_frame_per_segment = (
            dataset.SegmentationType == "BINARY"
            and dataset.NumberOfFrames == len(segments)
            and frame_numbers == list(segments)
        )
        further_labels = [item.SegmentLabel for item in segments.values()][1:]
        created_at = (
            dataset.ContentDate + dataset.ContentTime + dataset.get("TimezoneOffsetFromUTC", "")
        )
    except (AttributeError, IndexError, ValueError):
        return None
    if not is_own_format or not is_reviewed or not has_frame_per_segment:
        return None
    check_size(dataset.Columns, dataset.Rows)
    masks = dataset.pixel_array.reshape(-1, dataset.Rows, dataset.Columns) > 0
    return DicomLabel(
        mask=masks[0],
        further_segments=dict(zip(further_labels, masks[1:], strict=True)),
        uid=dataset.SOPInstanceUID,
        source=source.ReferencedSOPInstanceUID,
        user_name=str(dataset.get("ContentCreatorName") or "").replace("^", " ").strip()
        or "unknown",
        created_at=datetime.fromtimestamp(DT(created_at).timestamp(), UTC),
    )


def _get_code(label_class: LabelClass) -> Code:
    if not label_class.dicom_code:
        raise ValueError(f"expected a dicom_code for the class {label_class.name}, got None")
    value, meaning = label_class.dicom_code
    return Code(value, "SCT", meaning)


def _describe_segment(number: int, label: str, code: Code, model: str) -> SegmentDescription:
    algorithm = None
    if model:
        name = _sanitize_text(model)
        algorithm = AlgorithmIdentificationSequence(name, _NETWORK, version("retina-vessels"))
    return SegmentDescription(
        segment_number=number,
        segment_label=label,
        segmented_property_category=_ANATOMY,
        segmented_property_type=code,
        algorithm_type="SEMIAUTOMATIC" if model else "MANUAL",
        algorithm_identification=algorithm,
        anatomic_regions=[_RETINA],
    )


def _read_source_header(photograph: Path) -> pydicom.Dataset:
    source = pydicom.dcmread(photograph, stop_before_pixels=True)
    if not all(source.get(f"{level}InstanceUID") for level in ("Study", "Series", "SOP")):
        raise ImageError("the DICOM header lacks a study, series or SOP instance UID")
    # Cameras' private elements are often malformed, and none is needed.
    for tag in [tag for tag in list(source.keys()) if tag.is_private]:
        del source[tag]
    # Whatever the photograph's character set, the segmentation is in UTF-8.
    source.decode()
    return source


def _remove_spatial_attributes(header: pydicom.Dataset) -> pydicom.Dataset:
    """Copy `header` for highdicom: a photograph has no position in patient coordinates."""
    source = copy.deepcopy(header)
    for keyword in (*_COPIED_KEYWORDS, *_COMPRESSION_KEYWORDS):
        source.add_new(keyword, dictionary_VR(keyword), None)
    for keyword in ("FrameOfReferenceUID", "NumberOfFrames", "PixelSpacing"):
        source.pop(keyword, None)
    return source


def _sanitize_text(text: str) -> str:
    """Remove DICOM's delimiters, and truncate to its limit of 64 bytes."""
    return re.sub(r"[\\^=\x00-\x1f]", " ", text).encode()[:63].decode(errors="ignore")
