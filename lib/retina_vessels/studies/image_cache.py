"""An LRU cache of a study's decoded photographs."""

import threading

from cachetools import LRUCache

from retina_vessels.io import Photograph, read_photograph
from retina_vessels.studies.storage.directory import StudyDirectory
from retina_vessels.utils.files import get_file_signature

MAX_CACHE_BYTES = 150_000_000


class PhotographCache:
    """Keyed by path and file signature, so a changed file is decoded again."""

    def __init__(self, directory: StudyDirectory) -> None:
        self._directory = directory
        self._lock = threading.Lock()
        self._cache: LRUCache[tuple[str, str], Photograph] = LRUCache(
            MAX_CACHE_BYTES, getsizeof=lambda photograph: photograph.pixels.nbytes
        )

    def load_image(self, relative_path: str, *, remember: bool = True) -> Photograph:
        """Return a decoded photograph, and cache it if `remember` is set."""
        path = self._directory.locate(relative_path)
        key = relative_path, get_file_signature(path)
        with self._lock:
            photograph = self._cache.get(key)
        photograph = photograph or read_photograph(path, relative_path)
        if remember and photograph.pixels.nbytes <= MAX_CACHE_BYTES:
            with self._lock:
                self._cache[key] = photograph
        return photograph
