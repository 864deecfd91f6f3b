"""The JSON bodies of requests and responses. /openapi.json is generated from these.

A response field with a default is left out of the body unless the route sets it.
"""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, FiniteFloat, StrictInt

from retina_vessels.learning.active.region_selection import RegionReason
from retina_vessels.models.registry import DEFAULT_MODEL
from retina_vessels.pipelines.annotation_queue import GradingTask
from retina_vessels.studies import ORIGINAL

MAX_CLICK_COUNT = 400
MAX_REGION_COUNT = 100
MAX_TRAINING_STEPS = 1_000_000

Point = tuple[FiniteFloat, FiniteFloat]
VoxelIndex = Annotated[list[FiniteFloat], Field(min_length=2, max_length=3)]
PackedMask = Annotated[
    Base64Bytes,
    Field(description="H×W mask: numpy.packbits in row-major order, then zlib, then Base64."),
]


class _ExtensibleModel(BaseModel):
    """Carries further keys beside the declared ones."""

    model_config = ConfigDict(extra="allow")


class EmptyResponse(BaseModel):
    """An empty object."""


class WarningResponse(BaseModel):
    """The request succeeded. `warning` is present if the user must do something more."""

    warning: str | None = None


class RootResponse(BaseModel):
    """The app's name and version, and the path of its OpenAPI document."""

    name: str
    version: str
    api: str


class AuthStatus(BaseModel):
    """Whether the study has accounts."""

    enabled: bool


class UserResponse(BaseModel):
    """The token's user. Empty for a study without accounts."""

    name: str | None = None
    role: str | None = None


class TokenResponse(BaseModel):
    """A successful login."""

    access_token: str
    token_type: Literal["Bearer"]
    name: str
    role: str


class TaskInfo(_ExtensibleModel):
    """A trainer or an active learning strategy."""

    description: str


class ModelInfo(TaskInfo):
    """An inference task. Only the vessel models have styles."""

    type: str
    labels: dict[str, int]
    dimension: int
    config: dict[str, Any]
    styles: list[str] | None = None
    default_style: str | None = None


class ImageCounts(_ExtensibleModel):
    """The study's images: all, those with a final or only a partial label, and flagged ones."""

    total: int
    completed: int
    partly_reviewed: int
    flagged: int
    label_tags: dict[str, int]


class ArchiveStatus(_ExtensibleModel):
    """The state of the exchange with the study's DICOMweb archive."""

    problem: str | None
    faults: int = Field(description="The number of objects that could not be exchanged.")
    unsent: int = Field(description="The number of labels that wait to be sent.")


class InfoResponse(BaseModel):
    """MONAI Label's app description."""

    name: str
    description: str
    version: str
    labels: list[str]
    models: dict[str, ModelInfo]
    trainers: dict[str, TaskInfo]
    strategies: dict[str, TaskInfo]
    scoring: dict[str, TaskInfo]
    train_stats: dict[str, dict[str, Any]]
    datastore: ImageCounts
    archive: ArchiveStatus | None = None


class DatastoreFile(BaseModel):
    """An image or label file: its extension, and its notes."""

    ext: str
    info: dict[str, Any]


class DatastoreEntry(BaseModel):
    """An image, and its current labels by tag."""

    image: DatastoreFile
    labels: dict[str, DatastoreFile]


class DatastoreListing(BaseModel):
    """Every image of the study, by id."""

    name: str
    description: str
    images_dir: str
    labels_dir: str
    objects: dict[str, DatastoreEntry]


class DatalistEntry(BaseModel):
    """The server-side paths of a labelled image and of its label."""

    image: str
    label: str


class ImageInfo(_ExtensibleModel):
    """An image's file name and path within the study, with its metadata and notes."""

    name: str
    file: str


class LabelInfo(_ExtensibleModel):
    """A label's file name, Unix time, author and version, with its notes."""

    name: str
    ts: int
    who: str
    version: int


class NextSampleResponse(_ExtensibleModel):
    """The assigned image, with its `ImageInfo`. There is no `id` if no image is available."""

    id: str | None = None
    task: GradingTask | None = None
    name: str | None = Field(default=None, description="The file name under which to download it.")
    checksum: str | None = None
    path: str | None = Field(
        default=None, description="A copy without metadata on the server's disk."
    )
    held_by_others: int | None = Field(
        default=None,
        description="The number of queued images that other graders hold, if not 0.",
    )
    awaiting_other_grader: int | None = Field(
        default=None,
        description="The number of the caller's labels that await a second grader, if not 0.",
    )
    partly_reviewed: int | None = Field(
        default=None,
        description="The number of unfinished images that `regions` does not assign, if not 0.",
    )


class UploadResponse(BaseModel):
    """The id of the uploaded image."""

    image: str


class LabelVersionResponse(WarningResponse):
    """A new label version. It is stored, whatever the other fields say."""

    version: int
    suspect: str | None = Field(description="Why the label does not seem to fit its photograph.")
    notice: str | None = Field(default=None, description="Information that requires no action.")
    archived: bool | None = Field(default=None, description="Whether the DICOMweb archive has it.")


class SaveLabelResponse(LabelVersionResponse):
    """A submitted label. A label's id is its image's id."""

    image: str
    label: str
    tag: str = Field(description="The tag under which it is stored.")


class ReviewedRegions(BaseModel):
    """The `params` of a partial label: the [x, y, width, height] of each checked region."""

    reviewed_regions: Annotated[
        list[tuple[StrictInt, StrictInt, StrictInt, StrictInt]] | None,
        Field(max_length=MAX_REGION_COUNT),
    ] = None


class LabelSegment(BaseModel):
    """A segment's name, and its value in a label map."""

    name: str
    idx: int


class LabelSegments(BaseModel):
    """The `params` of a label from the upstream plug-in."""

    label_info: list[LabelSegment]


class LabelHistoryEntry(BaseModel):
    """One label version, and the prediction from which the grader started."""

    version: int
    tag: str
    state: str
    who: str
    when: datetime
    archived_as: str | None
    started_from: str | None
    model_version: int | None
    style: str | None


class InferParams(BaseModel):
    """The `params` of /infer. Other keys are ignored, so none can name a path."""

    style: str | None = None
    flips: bool = False
    force: bool = False
    save_label: bool = False
    label_tag: str = ORIGINAL
    foreground: Annotated[
        list[VoxelIndex],
        Field(max_length=MAX_CLICK_COUNT, description="Clicks to trace: [column, row, slice]."),
    ] = []


class InferResultParams(BaseModel):
    """The `params` that accompany a mask. Tracing gives `model` and `label_names` only."""

    model: str
    label_names: dict[str, int]
    model_version: int | None = None
    style: str | None = None
    threshold: float | None = None
    quality_flags: list[str] | None = None
    fovea: Point | None = Field(default=None, description="From `artery_vein` only, like `eye`.")
    eye: str | None = None
    latencies: dict[str, float] | None = Field(default=None, description="In seconds.")


class ImageTarget(BaseModel):
    """The query parameters that identify a photograph being edited."""

    image: str
    picture: str | None = Field(
        default=None,
        description="From /editing/open. If the photograph was replaced, the status is 409.",
    )


class EditTarget(ImageTarget):
    """A photograph being edited, and the model whose prediction the tools use."""

    model: str = DEFAULT_MODEL
    style: str | None = None


class TraceRequest(BaseModel):
    """The (x, y) ends of a vessel, and any points that its path passes through, in order."""

    start: Point
    end: Point
    waypoints: Annotated[list[Point], Field(max_length=MAX_CLICK_COUNT)] = []


class MaskRequest(BaseModel):
    """The client's current mask."""

    mask: PackedMask


class RemoveRequest(MaskRequest):
    """An (x, y) point on the branch or island to remove from `mask`."""

    point: Point


class PatchResponse(BaseModel):
    """The pixels that a tool selects, in a box of the photograph."""

    left: int
    top: int
    shape: tuple[int, int] = Field(description="The box's height and width.")
    pixels: str = Field(description="Packed like a request's `mask`.")


class UncertainSpot(BaseModel):
    """A square that is worth checking, by its centre and side length in pixels."""

    x: float
    y: float
    side: float
    reason: str


class Rectangle(BaseModel):
    """A region, by its top left corner and its size in the photograph's pixels."""

    x: int
    y: int
    width: int
    height: int


class RequestedRegion(Rectangle):
    """A region that the grader is asked to check."""

    reason: RegionReason


class OpenedImageInfo(BaseModel):
    """about.json, in the ZIP file from /editing/open."""

    id: str
    model: str
    model_version: int
    style: str
    picture: str = Field(description="The photograph's fingerprint.")
    threshold: int = Field(description="The lowest value in probability.png that is vessel.")
    quality_flags: list[str]
    labelled_by: str | None
    label_version: int = Field(description="The version of label.png, or 0 without one.")
    anatomy_version: int = Field(description="The current anatomy label's version, or 0.")
    held_by: str | None
    ungradable: bool
    spots: list[UncertainSpot]
    regions: list[RequestedRegion] = Field(description="Empty if the whole photograph is graded.")
    reviewed_regions: list[Rectangle] = Field(description="Those of a partial label.")
    second_grading: bool = Field(description="Whether another grader's label is hidden.")


class MeasurementResponse(_ExtensibleModel):
    """A row of measurements.csv, with all of its columns."""

    source: Literal["label", "model", "mask"]
    image: str
    status: str
    segments: list[dict[str, Any]] | None = None


class TrainRequest(BaseModel):
    """Other keys are ignored, so none can name a path."""

    client_id: str | None = None
    steps: Annotated[int, Field(ge=1, le=MAX_TRAINING_STEPS)] | None = None


class JobResponse(_ExtensibleModel):
    """A retraining job."""

    id: str
    status: Literal["RUNNING", "DONE", "ERROR", "STOPPED"]
    model: str
    progress: float = Field(description="From 0 to 1.")
    message: str
    version: int | None
    promoted: bool


class ServingVersion(BaseModel):
    """The version of a model that serves."""

    model: str
    version: int


class ModelVersionEntry(_ExtensibleModel):
    """A model version. A retrained one also has the keys of its version.json."""

    model: str
    version: int
    serving: bool
    reason: str
