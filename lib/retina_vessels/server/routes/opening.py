"""Open a photograph for editing, in the Retina Vessels extension of 3D Slicer."""

import io
import zipfile
from dataclasses import asdict

from fastapi import APIRouter, BackgroundTasks, Response

from retina_vessels.io import encode_png
from retina_vessels.models.registry import DEFAULT_MODEL
from retina_vessels.pipelines.annotation import OpenedImage
from retina_vessels.pipelines.annotation_images import encode_display_image
from retina_vessels.pipelines.annotation_models import ModelRequest
from retina_vessels.server.routes.dependencies import CallerDep, ServicesDep
from retina_vessels.server.routes.payloads import (
    ZIP_MEDIA_TYPE,
)
from retina_vessels.server.schemas import (
    OpenedImageInfo,
    Rectangle,
    RequestedRegion,
    UncertainSpot,
)

router = APIRouter(prefix="/editing")


class _ZipResponse(Response):
    media_type = ZIP_MEDIA_TYPE


@router.post(
    "/open",
    response_class=_ZipResponse,
    responses={200: {"model": OpenedImageInfo, "description": "The schema is about.json's."}},
)
async def open_image(
    services: ServicesDep,
    caller: CallerDep,
    background_tasks: BackgroundTasks,
    image: str,
    model: str = DEFAULT_MODEL,
    style: str | None = None,
    client_id: str = "",
    force: bool = False,
    regions: bool = False,
) -> Response:
    """Return a ZIP file of `about.json`, `photograph`, `probability.png` and any `label.png`.

    With `regions`, about.json lists a few regions to check.
    """
    request, user_name = ModelRequest(model, style), caller.resolve_name(client_id)

    def open_and_encode() -> bytes:
        opened = services.annotator.open_image(
            image, request, user_name, force=force, with_regions=regions
        )
        background_tasks.add_task(services.labels.prepare_label_check, opened.image.photograph)
        return _encode_opened_image(opened, model)

    return _ZipResponse(await services.run_in_inference_pool(open_and_encode))


def _encode_opened_image(opened: OpenedImage, model: str) -> bytes:
    record, photograph, label = opened.image.record, opened.image.photograph, opened.label
    reviewed_regions = (label and label.reviewed_regions) or ()
    info = OpenedImageInfo(
        id=record.id,
        model=model,
        model_version=opened.model_version,
        style=opened.style,
        picture=photograph.fingerprint,
        threshold=opened.threshold_level,
        quality_flags=opened.quality_flags,
        labelled_by=label.user_name if label and not reviewed_regions else None,
        label_version=label.number if label else 0,
        anatomy_version=opened.anatomy_version,
        held_by=opened.holder_name,
        ungradable=bool(record.ungradable),
        spots=[UncertainSpot(**asdict(region)) for region in opened.uncertain_regions],
        regions=[
            RequestedRegion(**region._asdict(), reason=reason)
            for region, reason in opened.selected_regions
        ],
        reviewed_regions=[Rectangle(**region._asdict()) for region in reviewed_regions],
        second_grading=opened.image.is_second_grading,
    )
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as zip_file:
        zip_file.writestr("about.json", info.model_dump_json())
        zip_file.writestr("photograph", encode_display_image(photograph))
        zip_file.writestr("probability.png", encode_png(opened.probability_levels))
        if opened.label_mask is not None:
            zip_file.writestr("label.png", encode_png(opened.label_mask))
    return content.getvalue()
