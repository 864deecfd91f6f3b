"""What each grader was last shown of a photograph: its pixels' fingerprint, and a prediction."""

import contextlib
import hashlib
from pathlib import Path

from pydantic import BaseModel, ValidationError

from retina_vessels.studies.records import Prediction
from retina_vessels.studies.storage.directory import StudyDirectory
from retina_vessels.studies.storage.record_store import Transaction
from retina_vessels.utils.files import write_files_atomically

PREDICTION_SUFFIX = ".nrrd"


class OpenedImage(BaseModel):
    """The content of an opened-<hash of the user name>.json."""

    # `Photograph.fingerprint`.
    photograph: str
    prediction: Prediction | None = None
    # Whether the user was a second grader, from whom the final label was hidden.
    is_masked: bool = False


class OpenedImageStore:
    """These files are not synced to disk, so a power failure may leave one empty."""

    def __init__(self, directory: StudyDirectory) -> None:
        self._directory = directory

    def read_entry(self, image_id: str, user_name: str) -> OpenedImage | None:
        """Return what `user_name` last opened of this photograph, if anything."""
        return _read_entry(self._get_path(image_id, user_name))

    def write_entry(self, image_id: str, user_name: str, entry: OpenedImage, nrrd: bytes) -> None:
        """Store `entry`, with its prediction's file unless `nrrd` is empty."""
        path = self._get_path(image_id, user_name)
        writes = {path.with_suffix(PREDICTION_SUFFIX): nrrd} if nrrd else {}
        with self._directory.locked():
            write_files_atomically(writes | {path: entry.model_dump_json().encode()})

    def delete_prediction(self, image_id: str, user_name: str) -> None:
        """Delete the user's prediction file, once the history has its copy."""
        self._get_path(image_id, user_name).with_suffix(PREDICTION_SUFFIX).unlink(missing_ok=True)

    def attach_prediction(
        self, transaction: Transaction, fingerprint: str, user_name: str | None
    ) -> Prediction | None:
        """Add the prediction that a user was shown of these pixels to `transaction`.

        Without `user_name`, it is the latest that any user was shown.
        """
        image_id = transaction.record.id
        if user_name is None:
            found = self._directory.get_history_directory(image_id).glob("opened-*.json")
            paths = sorted(found, key=lambda path: -path.stat().st_mtime_ns)
        else:
            paths = [self._get_path(image_id, user_name)]
        for path in paths:
            entry, file = _read_entry(path), path.with_suffix(PREDICTION_SUFFIX)
            if entry and entry.prediction and entry.photograph == fingerprint and file.exists():
                name = transaction.add_file(file.read_bytes(), PREDICTION_SUFFIX)
                if name == entry.prediction.file:
                    return entry.prediction
        return None

    def _get_path(self, image_id: str, user_name: str) -> Path:
        digest = hashlib.sha256(user_name.encode()).hexdigest()[:16]
        return self._directory.get_history_directory(image_id) / f"opened-{digest}.json"


def _read_entry(path: Path) -> OpenedImage | None:
    with contextlib.suppress(FileNotFoundError, ValidationError):
        return OpenedImage.model_validate_json(path.read_bytes())
    return None
