"""Keep a long benchmark's intermediate results on disk, so that a rerun resumes from them."""

import hashlib
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from retina_vessels.models.registry import get_weights_path
from retina_vessels.utils.files import compute_sha256, write_atomically

T = TypeVar("T")

CACHE_HELP = "resume from this directory; empty it after a change to the measuring code"


@dataclass(frozen=True)
class ResultCache:
    """Pickled results in `directory`; nothing is kept if that is None."""

    directory: Path | None

    def select_models(self, *names: str) -> "ResultCache":
        """Return the cache for results that depend on the weights of these pretrained models."""
        digests = [compute_sha256(get_weights_path(name))[:8] for name in names]
        return ResultCache(self.directory and self.directory / "-".join(digests))

    def load_or_compute(self, key: object, compute: Callable[[], T]) -> T:
        """Return the result stored for `repr(key)`, or else store and return that of `compute`."""
        if self.directory is None:
            return compute()
        path = self.directory / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.pickle"
        if not path.exists():
            write_atomically(path, pickle.dumps(compute()))
        return pickle.loads(path.read_bytes())
