"""Register the label schemas of a study, and define that of anatomy labels."""

import re

from retina_vessels.errors import ConflictError, StudyError
from retina_vessels.labels import ARTERY_VEIN_SCHEMA, VESSEL_SCHEMA, LabelClass, LabelSchema
from retina_vessels.studies.identifiers import validate_tag
from retina_vessels.studies.records import ORIGINAL
from retina_vessels.studies.storage.directory import StudyDirectory

DISC = "disc"
FOVEA = "fovea"
# Export names files `<stem>_<tag>.png`, and uses the last three for vessel and anatomy labels.
RESERVED_TAGS = ORIGINAL, *VESSEL_SCHEMA.names, "artery_vein", DISC
# The disc is a point with an outline, so that the label file is a plain artery/vein map.
ANATOMY_SCHEMA = LabelSchema(
    classes=(
        *ARTERY_VEIN_SCHEMA.classes,
        LabelClass(name=DISC, value=3, kind="point", dicom_code=("81016008", "Optic nerve head")),
        LabelClass(name=FOVEA, value=4, kind="point", dicom_code=("67046006", "Fovea centralis")),
    )
)


def is_tag_in_use(directory: StudyDirectory, tag: str) -> bool:
    """Return whether `tag` is reserved, has a schema, or has a label version."""
    if tag in {*RESERVED_TAGS, *directory.settings.label_schemas}:
        return True
    versions = (version for record in directory.recover_records() for version in record.versions)
    return any(version.tag.partition(".")[0] == tag for version in versions)


def register_schema(directory: StudyDirectory, tag: str, schema: LabelSchema) -> None:
    """Store `schema` as that of `tag`. `Labels.add_schema` documents the errors."""
    validate_tag(tag)
    if not re.fullmatch(r"[a-z][a-z0-9_]*", tag):
        raise StudyError(f"expected a tag of a to z, digits and underscores, got {tag!r}")
    if all(entry.kind != "mask" for entry in schema.classes):
        raise StudyError(f"expected a mask class in the schema, got only {list(schema.names)}")
    with directory.locked():
        directory.reload_settings()
        settings = directory.settings
        if settings.label_schemas.get(tag) == schema:
            return
        if is_tag_in_use(directory, tag):
            names = list(settings.get_schema(tag).names)
            raise ConflictError(f"the tag {tag!r} is in use for the classes {names}")
        schemas = settings.label_schemas | {tag: schema}
        directory.save_settings(settings.model_copy(update={"label_schemas": schemas}))
