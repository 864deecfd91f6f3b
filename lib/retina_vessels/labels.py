"""Label schemas: the classes that a model predicts and that a label annotates."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Byte = Annotated[int, Field(ge=0, le=255)]


class LabelClass(BaseModel):
    """One class of a `LabelSchema`.

    Attributes:
        name: the class's name in configs, tables and segment lists.
        value: its pixel value in a label map. 0 is the background.
        colour: its (red, green, blue) in colour-coded label files and in overlays.
        kind: `mask` for a region, or `point` for a location that is predicted as a heat map.
        dicom_code: the (SNOMED CT code, meaning) of its segment in a DICOM Segmentation.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: Annotated[str, Field(pattern=r"^[a-z]\w*$")]
    value: Annotated[int, Field(ge=1, le=255)]
    colour: tuple[Byte, Byte, Byte] = (255, 255, 255)
    kind: Literal["mask", "point"] = "mask"
    dicom_code: tuple[str, str] | None = None


class LabelSchema(BaseModel):
    """The classes of a C×H×W label or probability map, in channel order. Classes may overlap."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    classes: Annotated[tuple[LabelClass, ...], Field(min_length=1)]

    @model_validator(mode="after")
    def _check_unique(self) -> Self:
        for key in ("name", "value"):
            values = [getattr(label_class, key) for label_class in self.classes]
            if len(set(values)) < len(values):
                raise ValueError(f"expected a unique {key} for each class, got {values}")
        return self

    @property
    def names(self) -> tuple[str, ...]:
        """The class names, in channel order."""
        return tuple(label_class.name for label_class in self.classes)


VESSEL_SCHEMA = LabelSchema(
    classes=(LabelClass(name="vessels", value=1, dicom_code=("59820001", "Blood vessel")),)
)
ARTERY_VEIN_SCHEMA = LabelSchema(
    classes=(
        LabelClass(name="artery", value=1, colour=(255, 0, 0), dicom_code=("51114001", "Artery")),
        LabelClass(name="vein", value=2, colour=(0, 0, 255), dicom_code=("29092000", "Vein")),
    )
)
