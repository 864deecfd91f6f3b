"""The JSON bodies of the /anatomy routes."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, model_validator

from retina_vessels.server.schemas import (
    MaskRequest,
    PackedMask,
    PatchResponse,
    Point,
    UncertainSpot,
)

MAX_OUTLINE_VERTICES = 10_000

Polygon = Annotated[list[Point], Field(min_length=3, max_length=MAX_OUTLINE_VERTICES)]


class OpenAnatomyRequest(MaskRequest):
    """The client's vessel mask and, after a vessel edit, the classes that it had before."""

    artery: PackedMask | None = None
    vein: PackedMask | None = None
    classified_mask: PackedMask | None = Field(
        default=None, description="The vessel mask of `artery` and `vein`; by default their union."
    )
    disc_outline: Polygon | None = Field(
        default=None, description="The disc around which to select `spots`, if the grader moved it."
    )
    source: Literal["auto", "model"] = Field(
        default="auto", description="`model` ignores a stored anatomy label."
    )

    @model_validator(mode="after")
    def _check_class_pair(self) -> Self:
        if (self.artery is None) != (self.vein is None):
            raise ValueError("expected both artery and vein or neither, got one")
        return self


class ClassesRequest(MaskRequest):
    """The client's vessel mask with its classes. A crossing is in both."""

    artery: PackedMask
    vein: PackedMask


class SetClassRequest(ClassesRequest):
    """A click on a vessel."""

    point: Point
    class_name: Literal["artery", "vein", "unclassified"] | None = Field(
        default=None, description="Null makes an artery a vein, and anything else an artery."
    )
    subtree: bool = Field(default=False, description="Include the branches farther from the disc.")
    disc_centre: Point | None = None


class SaveAnatomyRequest(ClassesRequest):
    """An anatomy label. A null landmark is not visible in the photograph."""

    disc_outline: Polygon | None
    fovea: Point | None


class DiscResponse(BaseModel):
    """The optic disc's centre and diameter, and its convex outline through pixel centres."""

    x: float
    y: float
    diameter: float
    outline: list[tuple[int, int]]


class AnatomyResponse(BaseModel):
    """The anatomy of a vessel mask. What is out of the field or uncertain is null."""

    artery: str = Field(description="Packed like the request's `mask`.")
    vein: str
    disc: DiscResponse | None
    fovea: Point | None
    eye: str | None = Field(description="`L` or `R`.")
    source: Literal["label", "model"]
    model_version: int
    label_version: int = Field(description="The current anatomy label's version, or 0.")
    labelled_by: str | None
    flags: list[str]
    spots: list[UncertainSpot]


class ClassPatchResponse(PatchResponse):
    """`pixels` are those that change. `artery` and `vein` are the whole box after the edit."""

    artery: str
    vein: str
