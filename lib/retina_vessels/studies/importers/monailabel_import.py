"""Read the datastore_v2.json of a directory made by upstream MONAI Label. It is never written."""

import logging
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

logger = logging.getLogger(__name__)

UPSTREAM_INDEX_NAME = "datastore_v2.json"


class UpstreamFile(BaseModel):
    """The extension and the info of an image or a label."""

    ext: str = ""
    info: dict[str, Any] = {}


class UpstreamObject(BaseModel):
    """An image, and its labels by tag."""

    image: UpstreamFile
    labels: dict[str, UpstreamFile] = {}


class _UpstreamIndex(BaseModel):
    objects: dict[str, UpstreamObject] = {}


def is_upstream_directory(root: Path) -> bool:
    """Whether upstream MONAI Label has served `root`."""
    return (root / UPSTREAM_INDEX_NAME).exists()


def read_upstream_index(root: Path) -> dict[str, UpstreamObject]:
    """Return the objects by image id; none if the index is absent or damaged."""
    try:
        return _UpstreamIndex.model_validate_json((root / UPSTREAM_INDEX_NAME).read_bytes()).objects
    except FileNotFoundError:
        return {}
    except (OSError, ValidationError):
        logger.warning("%s is damaged; labels are matched by file name", UPSTREAM_INDEX_NAME)
        return {}
