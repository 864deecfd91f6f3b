"""The JSON bodies of the double grading routes."""

from pydantic import BaseModel, Field

from retina_vessels.server.schemas import Rectangle


class PendingPair(BaseModel):
    """A photograph with two labels, and their graders."""

    image: str
    first_by: str
    second_by: str


class DoubleGradingResponse(BaseModel):
    """The fraction that is graded twice, and the photographs at each stage."""

    fraction: float
    awaiting_second: int
    awaiting_adjudication: list[PendingPair]
    adjudicated: int
    marked_ungradable: list[str] = Field(description="Labelled, and then marked ungradable.")


class PairLabel(BaseModel):
    """One grader's label."""

    who: str
    version: int
    mask: str = Field(description="Packed like a request's `mask`.")


class DifferenceResponse(Rectangle):
    """The bounding box and the area of a part that only one grader drew."""

    pixel_count: int


class PairResponse(BaseModel):
    """Both labels of a photograph, and their largest differences."""

    image: str
    picture: str = Field(description="The photograph's fingerprint.")
    first: PairLabel
    second: PairLabel
    f1: float
    adjudicated: bool
    differences: list[DifferenceResponse]
