"""The request that the job runner sends to its worker process."""

from pathlib import Path

from pydantic import BaseModel


class FineTuneRequest(BaseModel):
    """The arguments of one job. `steps` None selects the recipe's budget."""

    study_directory: Path
    scratch_directory: Path
    model: str
    user_name: str
    device: str
    steps: int | None

    @property
    def weights_path(self) -> Path:
        """The file to which the worker writes the candidate's weights."""
        return self.scratch_directory / "candidate.safetensors"
