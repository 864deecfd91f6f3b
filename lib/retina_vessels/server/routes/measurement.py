"""The measures of one photograph."""

from typing import Annotated, Any

from fastapi import APIRouter, Query

from retina_vessels.models.registry import DEFAULT_MODEL, MODEL_NAMES
from retina_vessels.pipelines.annotation import load_study_image
from retina_vessels.pipelines.annotation_measurement import measure_draft_mask, measure_study_image
from retina_vessels.pipelines.annotation_models import ModelRequest
from retina_vessels.server.routes.dependencies import ServicesDep, UserNameDep, check_choice
from retina_vessels.server.routes.payloads import unpack_mask
from retina_vessels.server.schemas import EditTarget, MaskRequest, MeasurementResponse

router = APIRouter(prefix="/measure")


@router.get("/", response_model_exclude_unset=True)
async def measure_image(
    services: ServicesDep,
    user_name: UserNameDep,
    image: str,
    model: str = DEFAULT_MODEL,
    style: str | None = None,
    segments: bool = False,
    force: bool = False,
) -> MeasurementResponse:
    """Measure the photograph's final label if it has one, and else the mask from `model`."""
    request = ModelRequest(check_choice("model", model, MODEL_NAMES), style)
    row = await services.run_in_inference_pool(
        lambda: measure_study_image(
            services.annotator,
            services.anatomy,
            image,
            request,
            include_segments=segments,
            force=force,
            user_name=user_name,
        )
    )
    return MeasurementResponse.model_validate(row)


@router.post("/", response_model_exclude_unset=True)
async def measure_mask(
    services: ServicesDep,
    user_name: UserNameDep,
    target: Annotated[EditTarget, Query()],
    body: MaskRequest,
) -> MeasurementResponse:
    """Measure a mask that has not been submitted."""

    def unpack_and_measure() -> dict[str, Any]:
        image = load_study_image(services.study, target.image, target.picture, user_name)
        mask = unpack_mask(body.mask, image.photograph.pixels.shape)
        return measure_draft_mask(services.annotator, services.anatomy, image, mask)

    row = await services.run_in_inference_pool(unpack_and_measure)
    return MeasurementResponse.model_validate(row)
