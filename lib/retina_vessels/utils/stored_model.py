"""The base class of pydantic models whose JSON keys are stored on disk or documented."""

from pydantic import BaseModel, ConfigDict

# Python field name to JSON key, where the two differ.
STORED_KEYS = {
    "created_at": "when",
    "metadata": "facts",
    "metrics": "figures",
    "perceptual_hash": "likeness",
    "training_image_hashes": "seen",
    "user_name": "who",
}


class StoredModel(BaseModel):
    """Reads and writes the fields in `STORED_KEYS` under their format-1 keys."""

    model_config = ConfigDict(
        alias_generator=lambda name: STORED_KEYS.get(name, name),
        validate_by_name=True,
        serialize_by_alias=True,
    )
