"""Exceptions whose message is shown to the user."""


class RetinaVesselsError(Exception):
    """The base class: an input or a request is invalid, and the message gives the cause."""


class ImageError(RetinaVesselsError):
    """A photograph or a mask cannot be used.

    Attributes:
        reason: the cause, without the file's name.
        file_name: the name that precedes `reason` in the message, if any.
    """

    def __init__(self, reason: str, file_name: str | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.file_name = file_name

    def __str__(self) -> str:
        return f"{self.file_name}: {self.reason}" if self.file_name else self.reason


class FileAccessError(ImageError):
    """The operating system cannot read an image file. A later attempt may succeed."""


class EmptyMaskError(ImageError):
    """A mask has one value everywhere."""


class NotAFundusError(ImageError):
    """The image is blank, or shows something other than a retina."""


class OutputExistsError(RetinaVesselsError):
    """Writing a result would replace a file that may be somebody's work."""


class ModelError(RetinaVesselsError):
    """A model's weights are missing, damaged or cannot run with the requested options."""


class GpuMemoryError(ModelError):
    """The GPU is out of memory. The argument describes the failed operation."""

    def __str__(self) -> str:
        return (
            f"the GPU has too little free memory {self.args[0]}: close what else uses it, or "
            "choose the device cpu"
        )


class ConfigError(RetinaVesselsError):
    """A config file is missing or invalid."""


class DataError(RetinaVesselsError):
    """A data set cannot be trained or evaluated on."""


class NotFoundError(RetinaVesselsError):
    """No model, image or label has that name."""


class StudyError(RetinaVesselsError):
    """A study directory cannot be opened, or rejects an input."""


class ConflictError(StudyError):
    """The request would replace or contradict the study's current state."""


class BusyError(ConflictError):
    """The study is being retrained already."""


class ManifestError(StudyError):
    """manifest.csv cannot be read, or is ambiguous."""


class AccountError(StudyError):
    """A study's accounts cannot be read, or the user is invalid."""


class ArchiveError(RetinaVesselsError):
    """A DICOMweb archive cannot be reached or used."""


class RefusedByArchiveError(ArchiveError):
    """The archive is reachable, but rejects the retrieval or storage of one instance."""


class ClusterError(RetinaVesselsError):
    """A Dask cluster cannot be used."""


class EditError(RetinaVesselsError):
    """An editing tool has no result for the given points."""
