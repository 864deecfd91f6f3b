"""A retraining job without its worker process."""

from retina_vessels.learning.finetuning.pipeline import FineTuningPipeline
from retina_vessels.learning.finetuning.request import FineTuneRequest
from retina_vessels.models.registry import DEFAULT_MODEL


def retrain_in_process(study, steps=None):
    """Retrain the default model, and return the published version."""
    request = FineTuneRequest(
        study_directory=study.directory.root,
        scratch_directory=study.jobs.scratch,
        model=DEFAULT_MODEL,
        user_name="lead",
        device="cpu:float32",
        steps=steps,
    )
    version = FineTuningPipeline(request, lambda **_: None).run()
    return study.models.publish(version, request.weights_path)
