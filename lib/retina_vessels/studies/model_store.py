"""A study's retrained models, and the serving version of each."""

import shutil
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from retina_vessels.errors import ConflictError, ModelError, NotFoundError
from retina_vessels.models.registry import RETRAINABLE_MODELS, get_weights_path
from retina_vessels.studies.storage.directory import StudyDirectory
from retina_vessels.utils.files import compute_sha256, sync_directory, write_atomically
from retina_vessels.utils.stored_model import StoredModel

FORMAT_VERSION = 1
PRETRAINED_VERSION = 0
WEIGHTS_FILE = "weights.safetensors"


class ModelVersion(StoredModel):
    """The content of a version.json: how a retrained model was made and evaluated."""

    format: int = FORMAT_VERSION
    model: str
    version: int
    # The version that it was fine-tuned from, and evaluated against.
    parent: int
    user_name: str
    created_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    promoted: bool
    reason: str
    metrics: dict[str, float]
    # The label version number by image id.
    training: dict[str, int]
    validation: dict[str, int]
    # By image id, why its label was excluded.
    left_out: dict[str, str]
    config: dict[str, Any]
    sha256: str
    # The drawing style, if this version is the pretrained model with another default style.
    style: str | None = None
    # The training steps that ran, and those of the recipe. The time limit can end a run early.
    steps: int | None = None
    planned_steps: int | None = None
    # The reviewed regions in the partial labels of both splits.
    region_count: int = 0
    # Whether the validation labels were corrected so thoroughly that their overall F1 is unbiased.
    thoroughly_validated: bool = False


class _ServingHistory(BaseModel):
    format: int = FORMAT_VERSION
    # A stack: the last version is serving, and a rollback pops it.
    versions: list[int] = Field(default=[PRETRAINED_VERSION], min_length=1)


class ModelStore:
    """Version 0 is the pretrained model. The others are never changed or deleted."""

    def __init__(self, directory: StudyDirectory) -> None:
        self._directory = directory

    def get_serving_version(self, model: str) -> int:
        """Return the number of the version that is serving."""
        return self._read_history(model).versions[-1]

    def weights(self, model: str | Path, version: int | None = None) -> Path:
        """Return the path of a version's weights, by default the serving version's.

        A `.safetensors` path as `model` is returned as it is.

        Raises:
            ModelError: the file is missing, or does not have the recorded hash.
        """
        if model not in RETRAINABLE_MODELS:
            return get_weights_path(model)
        version = self.get_serving_version(str(model)) if version is None else version
        if version == PRETRAINED_VERSION:
            return get_weights_path(model)
        path = self._get_model_directory(str(model)) / str(version) / WEIGHTS_FILE
        if self.read_version(str(model), version).sha256 != (
            path.is_file() and compute_sha256(path)
        ):
            raise ModelError(
                f"the weights of {model} version {version} are missing or damaged: "
                "restore them from a backup, or roll back"
            )
        return path

    def read_version(self, model: str, version: int) -> ModelVersion:
        """Read a version.json, or raise `NotFoundError` or `ModelError`."""
        path = self._get_model_directory(model) / str(version) / "version.json"
        try:
            return ModelVersion.model_validate_json(path.read_bytes())
        except FileNotFoundError as error:
            raise NotFoundError(f"{model} has no version {version}") from error
        except ValidationError as error:
            raise ModelError(f"{path} is damaged: restore it from a backup") from error

    def list_version_numbers(self, model: str) -> list[int]:
        """Return all version numbers in ascending order, starting with 0."""
        names = (path.name for path in self._get_model_directory(model).glob("*"))
        return [PRETRAINED_VERSION, *sorted(int(name) for name in names if name.isdecimal())]

    def describe_versions(self, model: str) -> list[dict[str, Any]]:
        """Return each version's version.json, oldest first, with a `serving` flag."""
        serving, rows = self.get_serving_version(model), []
        for number in self.list_version_numbers(model):
            row: dict[str, Any] = {"model": model, "version": number, "serving": number == serving}
            try:
                stored = self.read_version(model, number).model_dump(mode="json") if number else {}
            except (ModelError, NotFoundError):
                stored = {"reason": "its version.json is missing or damaged"}
            rows.append(row | {"reason": "the shipped model"} | stored)
        return rows

    def publish(self, version: ModelVersion, weights: Path) -> ModelVersion:
        """Store a version by an atomic rename, and serve it if it is promoted."""
        staged = weights.with_name("version")
        staged.mkdir()
        shutil.move(weights, staged / WEIGHTS_FILE)
        with self._directory.locked():
            if version.promoted and self.get_serving_version(version.model) != version.parent:
                reason = f"it beat version {version.parent}, but another was picked meanwhile"
                version = version.model_copy(update={"promoted": False, "reason": reason})
            content = version.model_dump_json(indent=1).encode()
            write_atomically(staged / "version.json", content, durable=True)
            root = self._get_model_directory(version.model)
            root.mkdir(parents=True, exist_ok=True)
            staged.rename(root / str(version.version))
            sync_directory(root)
            if version.promoted:
                self.select_version(version.model, version.version)
        return version

    def select_version(self, model: str, version: int) -> None:
        """Serve any version, also one that was not promoted."""
        self._get_model_directory(model)
        self.weights(model, version)
        with self._directory.locked():
            try:
                served = self._read_history(model).versions
            except ModelError:
                served = [PRETRAINED_VERSION]
            self._write_history(model, served if served[-1] == version else [*served, version])

    def roll_back(self, model: str) -> int:
        """Serve the version that served before this one, and return its number."""
        with self._directory.locked():
            *earlier, _ = self._read_history(model).versions
            if not earlier:
                raise ConflictError(
                    f"{model} is at the pretrained version: there is nothing to roll back"
                )
            self.weights(model, earlier[-1])
            self._write_history(model, earlier)
        return earlier[-1]

    def _get_model_directory(self, model: str) -> Path:
        if model not in RETRAINABLE_MODELS:
            raise NotFoundError(f"unknown model {model!r}: choose {', '.join(RETRAINABLE_MODELS)}")
        return self._directory.internal_directory / "models" / model

    def _read_history(self, model: str) -> _ServingHistory:
        path = self._get_model_directory(model) / "served.json"
        try:
            return _ServingHistory.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return _ServingHistory()
        except ValidationError as error:
            raise ModelError(f"{path} is damaged: pick a version of {model} again") from error

    def _write_history(self, model: str, versions: list[int]) -> None:
        content = _ServingHistory(versions=versions).model_dump_json().encode()
        write_atomically(self._get_model_directory(model) / "served.json", content, durable=True)
