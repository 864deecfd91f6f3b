"""Arteries, veins, the optic disc and the fovea, for the Retina Vessels extension of 3D Slicer."""

from dataclasses import asdict
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Query

from retina_vessels.pipelines.annotation import load_study_image
from retina_vessels.pipelines.annotation_anatomy import OpenedAnatomy
from retina_vessels.server.anatomy_schemas import (
    AnatomyResponse,
    ClassesRequest,
    ClassPatchResponse,
    DiscResponse,
    OpenAnatomyRequest,
    Polygon,
    SaveAnatomyRequest,
    SetClassRequest,
)
from retina_vessels.server.routes.dependencies import CallerDep, ServicesDep, UserNameDep
from retina_vessels.server.routes.labels import format_receipt
from retina_vessels.server.routes.payloads import pack_mask, unpack_mask
from retina_vessels.server.schemas import ImageTarget, LabelVersionResponse, UncertainSpot
from retina_vessels.studies.anatomy_labels import VesselClasses
from retina_vessels.studies.landmarks import DiscOutline, Landmarks
from retina_vessels.types import Mask

router = APIRouter(prefix="/anatomy")

ImageQuery = Annotated[ImageTarget, Query()]


@router.post("/open")
async def open_anatomy(
    services: ServicesDep, user_name: UserNameDep, target: ImageQuery, body: OpenAnatomyRequest
) -> AnatomyResponse:
    """Return the classes of `mask` with the disc and fovea: the stored label's, or the model's."""

    def open_and_format() -> AnatomyResponse:
        image = load_study_image(services.study, target.image, target.picture, user_name)
        shape, draft = image.photograph.pixels.shape, None
        if body.artery is not None and body.vein is not None:
            masks = _unpack_class_masks(body.artery, body.vein, shape)
            packed = body.classified_mask
            draft = VesselClasses(masks, unpack_mask(packed, shape) if packed else masks.any(0))
        disc = _parse_disc(body.disc_outline, shape)
        opened = services.anatomy.open_anatomy(
            image, unpack_mask(body.mask, shape), draft, disc, use_label=body.source == "auto"
        )
        return _format_anatomy(opened)

    return await services.run_in_inference_pool(open_and_format)


@router.post("/class")
def set_class(
    services: ServicesDep, target: ImageQuery, body: SetClassRequest
) -> ClassPatchResponse:
    """Return the pixels that change when the segment at `point`, or its subtree, gets a class."""
    photograph = load_study_image(services.study, target.image, target.picture).photograph
    patch = services.anatomy.set_class(
        photograph,
        _unpack_classes(body, photograph.pixels.shape),
        body.point,
        body.class_name,
        subtree=body.subtree,
        disc_centre=body.disc_centre,
    )
    height, width = patch.changed.shape
    return ClassPatchResponse(
        left=patch.left,
        top=patch.top,
        shape=(height, width),
        pixels=pack_mask(patch.changed),
        artery=pack_mask(patch.masks[0]),
        vein=pack_mask(patch.masks[1]),
    )


@router.put("/label", response_model_exclude_unset=True)
def save_anatomy(
    services: ServicesDep,
    caller: CallerDep,
    body: SaveAnatomyRequest,
    image: str,
    picture: str | None = None,
    replaces: int | None = None,
    client_id: str = "",
) -> LabelVersionResponse:
    """Store an anatomy label. The vessel label does not change.

    `replaces` is the `label_version` from /anatomy/open.
    """
    shape = load_study_image(services.study, image).photograph.pixels.shape
    receipt = services.labels.submit_anatomy(
        image,
        _unpack_classes(body, shape),
        Landmarks(_parse_disc(body.disc_outline, shape), body.fovea),
        user_name=caller.resolve_name(client_id),
        image_hash=picture,
        base_version=replaces,
    )
    return LabelVersionResponse(**format_receipt(receipt))


def _parse_disc(outline: Polygon | None, shape: tuple[int, ...]) -> DiscOutline | None:
    return DiscOutline.from_polygon(outline, shape) if outline else None


def _unpack_class_masks(artery: bytes, vein: bytes, shape: tuple[int, ...]) -> Mask:
    return np.stack([unpack_mask(artery, shape), unpack_mask(vein, shape)])


def _unpack_classes(body: ClassesRequest, shape: tuple[int, ...]) -> VesselClasses:
    masks = _unpack_class_masks(body.artery, body.vein, shape)
    return VesselClasses(masks, unpack_mask(body.mask, shape))


def _format_anatomy(opened: OpenedAnatomy) -> AnatomyResponse:
    disc, label = None, opened.label
    if outline := opened.landmarks.disc:
        (x, y), diameter = outline.measure_circle()
        disc = DiscResponse(x=x, y=y, diameter=diameter, outline=list(outline.vertices))
    return AnatomyResponse(
        artery=pack_mask(opened.masks[0]),
        vein=pack_mask(opened.masks[1]),
        disc=disc,
        fovea=opened.landmarks.fovea,
        eye=opened.eye,
        source="label" if opened.is_from_label else "model",
        model_version=opened.model_version,
        label_version=label.number if label else 0,
        labelled_by=label.user_name if label else None,
        flags=list(opened.flags),
        spots=[UncertainSpot(**asdict(region)) for region in opened.uncertain_regions],
    )
