"""The orders of the study's queue, as MONAI Label active learning strategies."""

from typing import Any

from monailabel.interfaces.tasks.strategy import Strategy

from retina_vessels.pipelines.annotation_queue import assign_next_image
from retina_vessels.server.monailabel.datastore import StudyDatastore, parse_client_id

# Clients take the first as the default.
STRATEGY_DESCRIPTIONS = {
    "regions": "A few regions of each photograph, spread over the study's cameras and appearances",
    "random": "An unlabelled photograph at random",
    "diverse": "A photograph that the model is unsure of, and that is unlike those labelled",
    "uncertainty": "The photograph that the model is least sure of",
    "worst": "The photograph whose mask has the lowest estimated F1",
    "first": "The next unlabelled photograph by name",
}


class QueueStrategy(Strategy):
    """Assigns the next unlabelled photograph in `order`, a key of `STRATEGY_DESCRIPTIONS`."""

    def __init__(self, order: str) -> None:
        super().__init__(STRATEGY_DESCRIPTIONS[order])
        self.order = order

    def __call__(self, request: dict[str, Any], datastore: StudyDatastore) -> dict[str, str] | None:
        """Return {"id": image_id} for the request's `client_id`, or None if none is available."""
        user_name = parse_client_id(request.get("client_id"))
        image_id = assign_next_image(datastore.study, self.order, user_name)
        return {"id": image_id} if image_id else None
