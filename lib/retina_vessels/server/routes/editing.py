"""The grader's tools, for the Retina Vessels extension of 3D Slicer."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from retina_vessels.editing import Patch
from retina_vessels.io import Photograph
from retina_vessels.pipelines.annotation import load_study_image
from retina_vessels.pipelines.annotation_images import encode_enhanced_view
from retina_vessels.pipelines.annotation_models import ModelRequest
from retina_vessels.server.routes.dependencies import ServicesDep
from retina_vessels.server.routes.payloads import (
    describe_file_response,
    pack_mask,
    unpack_mask,
)
from retina_vessels.server.schemas import (
    EditTarget,
    PatchResponse,
    RemoveRequest,
    TraceRequest,
)
from retina_vessels.studies import Study

router = APIRouter(prefix="/editing")


@router.post("/trace")
def trace_vessel(
    services: ServicesDep, target: Annotated[EditTarget, Query()], body: TraceRequest
) -> PatchResponse:
    """Return the pixels to add for the vessel between two points."""
    photograph, request = _resolve_target(services.study, target)
    points = [body.start, *body.waypoints, body.end]
    return _format_patch(services.annotator.trace_vessel(photograph, request, points))


@router.post("/remove")
def remove_branch(
    services: ServicesDep, target: Annotated[EditTarget, Query()], body: RemoveRequest
) -> PatchResponse:
    """Return the pixels to clear from `mask` for the branch or island at a point."""
    photograph, request = _resolve_target(services.study, target)
    mask = unpack_mask(body.mask, photograph.pixels.shape)
    return _format_patch(services.annotator.remove_branch(photograph, request, mask, body.point))


@router.get("/enhanced", **describe_file_response("image/jpeg"))
def download_enhanced_view(services: ServicesDep, image: str) -> Response:
    """Return the green channel after CLAHE, as a JPEG of the photograph's size."""
    photograph = load_study_image(services.study, image).photograph
    return Response(encode_enhanced_view(photograph), media_type="image/jpeg")


def _resolve_target(study: Study, target: EditTarget) -> tuple[Photograph, ModelRequest]:
    image = load_study_image(study, target.image, target.picture)
    return image.photograph, ModelRequest(target.model, target.style)


def _format_patch(patch: Patch) -> PatchResponse:
    height, width = patch.pixels.shape
    return PatchResponse(
        left=patch.left, top=patch.top, shape=(height, width), pixels=pack_mask(patch.pixels)
    )
