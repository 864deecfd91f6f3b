"""The next photograph to grade."""

from typing import Annotated, Any

from fastapi import APIRouter, Body

from retina_vessels.pipelines.annotation_images import ClientImage
from retina_vessels.pipelines.annotation_queue import assign_next_image, get_grading_task
from retina_vessels.server.routes.dependencies import CallerDep, ServicesDep, check_choice
from retina_vessels.server.schemas import NextSampleResponse

router = APIRouter(prefix="/activelearning")


@router.post("/{strategy}", response_model_exclude_unset=True)
def assign_next_sample(
    services: ServicesDep,
    caller: CallerDep,
    strategy: str,
    params: Annotated[dict[str, Any] | None, Body()] = None,
) -> NextSampleResponse:
    """Assign the next photograph to the caller. Without one, the response has no `id`."""
    study, user_name = services.study, caller.resolve_name((params or {}).get("client_id"))
    order = check_choice("strategy", strategy, services.strategies)
    fields: dict[str, Any] = {}
    if image_id := assign_next_image(study, order, user_name):
        image = ClientImage.from_study(study, image_id)
        path = image.write_local_copy(study.directory)
        fields = services.datastore.get_image_info(image_id) | {
            "id": image_id,
            "task": get_grading_task(study, image_id, order, user_name),
            "name": image.download_name,
            "checksum": f"SHA256:{image.sha256}",
            "path": str(path) if path else None,
        }
    for key, count in study.queue.count_unavailable(order, user_name)._asdict().items():
        # A user's note with this key must not pass for the count.
        fields.pop(key, None)
        if count:
            fields[key] = count
    return NextSampleResponse.model_validate(fields)
