"""DICOM photographs, encoded here so that the reader is not checked against itself."""

import io

import numpy as np
from PIL import Image
from pydicom import Dataset, encaps, uid
from pydicom.dataset import FileMetaDataset

PATIENT_NAME, PATIENT_ID = "Privatename^Test", "PRIVATE-4711"


def save_dicom(path, values, colours="RGB", *, bits=8, stream=None, syntax=None, **fields):
    """`stream` is Pillow's options for a JPEG or JPEG 2000 frame, or a frame in `syntax`."""
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.SOPClassUID = uid.OphthalmicPhotography8BitImageStorage
    dataset.SOPInstanceUID = uid.generate_uid()
    dataset.Modality, dataset.PatientName, dataset.PatientID = "OP", PATIENT_NAME, PATIENT_ID
    dataset.Rows, dataset.Columns = values.shape[:2]
    dataset.SamplesPerPixel = 3 if values.ndim == 3 else 1
    dataset.PhotometricInterpretation = colours
    dataset.BitsAllocated, dataset.BitsStored, dataset.HighBit = 8 * values.itemsize, bits, bits - 1
    dataset.PixelRepresentation = dataset.PlanarConfiguration = 0
    if isinstance(stream, bytes):
        dataset.PixelData = encaps.encapsulate([stream])
        dataset["PixelData"].is_undefined_length = True
        dataset.file_meta.TransferSyntaxUID = syntax or uid.JPEGLosslessSV1
    elif stream:
        frame = io.BytesIO()
        Image.fromarray(values).save(frame, **stream)
        dataset.PixelData = encaps.encapsulate([frame.getvalue()])
        dataset["PixelData"].is_undefined_length = True
        is_jpeg = stream["format"] == "JPEG"
        dataset.file_meta.TransferSyntaxUID = (
            uid.JPEGBaseline8Bit if is_jpeg else uid.JPEG2000Lossless
        )
    else:
        planar = fields.get("PlanarConfiguration")
        dataset.PixelData = (np.moveaxis(values, 2, 0) if planar else values).tobytes()
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.update(fields)
    dataset.is_little_endian, dataset.is_implicit_VR = True, False
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, write_like_original=False)
    return path
