"""The segmenters that serve a study, and their recent results."""

import threading
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from cachetools import LRUCache

from retina_vessels.editing import EditingContext
from retina_vessels.errors import NotFoundError
from retina_vessels.inference import Segmentation, Segmenter
from retina_vessels.io import Photograph
from retina_vessels.models.registry import DEFAULT_MODEL, STYLES
from retina_vessels.models.serialization import CUSTOM_STYLE, read_metadata
from retina_vessels.studies.model_store import PRETRAINED_VERSION, ModelStore

# Each holds a back end with its buffers, so memory does not grow with styles or versions.
MAX_LOADED_SEGMENTERS = 4
# Eight graders, each with an open and a prefetched photograph and their label check references.
# A result is kept at the working scale only, in a few megabytes.
MAX_CACHED_RESULTS = 32


@dataclass(frozen=True)
class ModelRequest:
    """A client's choice of model. `style` None is the default style of the serving version."""

    model: str = DEFAULT_MODEL
    style: str | None = None
    flips: bool = False


class ModelStyles(NamedTuple):
    """The drawing styles of a model version."""

    names: list[str]
    default: str


class _SegmenterKey(NamedTuple):
    model: str
    version: int
    style: str
    flips: bool


@dataclass(frozen=True)
class _CachedResult:
    segmentation: Segmentation

    @cached_property
    def editing_context(self) -> EditingContext:
        return EditingContext.from_segmentation(self.segmentation)


class ModelCache:
    """Loads a study's models on first use, and caches their results. Thread-safe."""

    def __init__(self, model_store: ModelStore, device: str = "auto") -> None:
        self._model_store = model_store
        self.device = device
        self._segmenters: LRUCache[_SegmenterKey, Segmenter] = LRUCache(MAX_LOADED_SEGMENTERS)
        self._results: LRUCache[tuple[str, _SegmenterKey], _CachedResult] = LRUCache(
            MAX_CACHED_RESULTS
        )
        self._styles: dict[tuple[str, int], ModelStyles] = {}
        self._segmenters_lock = threading.Lock()
        self._results_lock = threading.Lock()
        self._cache_miss_lock = threading.Lock()

    def read_styles(self, model: str, version: int | None = None) -> ModelStyles:
        """Return the styles of `version`, by default the serving one, without loading it."""
        if version is None:
            version = self._model_store.get_serving_version(model)
        if (model, version) not in self._styles:
            metadata = read_metadata(self._model_store.weights(model, version))
            default = metadata.resolve_style(None)
            styles = ModelStyles(list(metadata.config.styles) or [default], default)
            self._styles[model, version] = styles
        return self._styles[model, version]

    def load_segmenter(self, request: ModelRequest) -> Segmenter:
        """Return the segmenter of the serving version, whichever process promoted that."""
        return self._load_segmenter(self._resolve_request(request))

    def segment_photograph(
        self, photograph: Photograph, request: ModelRequest, *, force: bool = False
    ) -> Segmentation:
        """Run the model, and cache the result for the editing tools and the label check.

        Raises:
            NotAFundusError: the image is not a fundus photograph, and `force` is False.
        """
        key = self._resolve_request(request)
        result = self._load_segmenter(key)(photograph, force=force)
        self._cache_result(photograph, key, result)
        return result

    def load_editing_context(self, photograph: Photograph, request: ModelRequest) -> EditingContext:
        """Return the input of the editing tools. The model runs only on a cache miss."""
        # A version without the style of an open photograph may have been promoted since.
        is_known_style = request.style in (*STYLES, CUSTOM_STYLE)
        if is_known_style and request.style not in self.read_styles(request.model).names:
            request = replace(request, style=None)
        return self._load_result(photograph, self._resolve_request(request)).editing_context

    def load_reference(self, photograph: Photograph) -> Segmentation:
        """Return the pretrained default model's result, against which labels are checked."""
        key = self._resolve_request(ModelRequest(), PRETRAINED_VERSION)
        return replace(self._load_result(photograph, key).segmentation)

    def _resolve_request(self, request: ModelRequest, version: int | None = None) -> _SegmenterKey:
        if version is None:
            version = self._model_store.get_serving_version(request.model)
        styles = self.read_styles(request.model, version)
        style = request.style or styles.default
        if style not in styles.names:
            raise NotFoundError(
                f"{request.model} version {version} has no style {style!r}: "
                f"choose {', '.join(styles.names)}"
            )
        return _SegmenterKey(request.model, version, style, request.flips)

    def _load_segmenter(self, key: _SegmenterKey) -> Segmenter:
        with self._segmenters_lock:
            if key not in self._segmenters:
                self._segmenters[key] = Segmenter.load(
                    self._model_store.weights(key.model, key.version),
                    style=key.style,
                    flips=key.flips,
                    device=self.device,
                )
            return self._segmenters[key]

    def _load_result(self, photograph: Photograph, key: _SegmenterKey) -> _CachedResult:
        if cached := self._get_result(photograph, key):
            return cached
        # Callers are outside the server's inference pool, so this lock bounds their memory.
        with self._cache_miss_lock:
            return self._get_result(photograph, key) or self._cache_result(
                photograph, key, self._load_segmenter(key)(photograph, force=True)
            )

    def _get_result(self, photograph: Photograph, key: _SegmenterKey) -> _CachedResult | None:
        result_key = photograph.fingerprint, key
        with self._results_lock:
            return self._results.get(result_key)

    def _cache_result(
        self, photograph: Photograph, key: _SegmenterKey, result: Segmentation
    ) -> _CachedResult:
        # The copy leaves out the native-size arrays that `result` computes lazily.
        cached, result_key = _CachedResult(replace(result)), (photograph.fingerprint, key)
        with self._results_lock:
            self._results[result_key] = cached
        return cached
