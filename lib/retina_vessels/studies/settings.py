"""The content of a study's study.json."""

import secrets
from pathlib import Path

from pydantic import BaseModel, Field

from retina_vessels.labels import VESSEL_SCHEMA, LabelSchema
from retina_vessels.studies.records import FINAL, FORMAT_VERSION


class Settings(BaseModel):
    """A study's name, sources of photographs, label schemas and pseudonym key."""

    format: int = FORMAT_VERSION
    name: str
    description: str = ""
    # A second, read-only directory of photographs.
    photographs: Path | None = None
    # The DICOMweb URL that photographs are fetched from and labels are sent to.
    archive: str | None = None
    # By the tag of its finished labels. It also applies to the tags `<tag>.<anything>`.
    label_schemas: dict[str, LabelSchema] = {FINAL: VESSEL_SCHEMA}
    # Of the finished labels, those that go to a second grader.
    double_grading_fraction: float = 0
    # The HMAC key of the pseudonyms of DICOM patient IDs.
    secret: str = Field(default_factory=secrets.token_hex, repr=False)

    def get_schema(self, tag: str) -> LabelSchema:
        """Return the schema of the labels under `tag`. Unregistered tags hold vessel masks."""
        return self.label_schemas.get(tag.partition(".")[0], VESSEL_SCHEMA)
