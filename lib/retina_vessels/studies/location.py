"""What `--studies` and `--photographs` name: a directory, or an archive's DICOMweb URL."""

import hashlib
import re
from pathlib import Path
from urllib.parse import urlsplit

from platformdirs import user_data_path

from retina_vessels.errors import StudyError

# An archive's photographs are fetched into this directory of the study.
ARCHIVE_DIRECTORY = "archive"
# The environment variables that hold the archive's credentials.
USERNAME = "MONAI_LABEL_DICOMWEB_USERNAME"
PASSWORD = "MONAI_LABEL_DICOMWEB_PASSWORD"

StudyLocation = str | Path


def parse_archive_url(location: StudyLocation | None) -> str | None:
    """Return the normalized URL, or None for a directory.

    Raises:
        StudyError: the URL is invalid. The message omits it, since it may contain a password.
    """
    if not isinstance(location, str) or "://" not in location:
        return None
    try:
        parts = urlsplit(location.strip())
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise StudyError("a DICOMweb address has the form https://HOST[:PORT]/PATH")
    if "@" in parts.netloc:
        raise StudyError(
            f"keep the archive's login out of its address: set {USERNAME} and {PASSWORD}"
        )
    return parts._replace(netloc=parts.netloc.lower(), path=parts.path.rstrip("/")).geturl()


def resolve_study_root(studies: StudyLocation) -> Path:
    """Return the study directory. That of a URL is in the user's data, whatever its query."""
    if not (url := parse_archive_url(studies)):
        return Path(studies)
    parts = urlsplit(url)
    readable_host = re.sub(r"[^a-z0-9.]+", "-", parts.netloc)
    digest = hashlib.sha256(f"{parts.netloc}{parts.path}".encode()).hexdigest()[:8]
    return user_data_path("retina-vessels") / "studies" / f"{readable_host}-{digest}"
