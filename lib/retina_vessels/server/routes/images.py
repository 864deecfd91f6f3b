"""The study's photographs."""

from pathlib import PurePath

from fastapi import APIRouter, Response, UploadFile

from retina_vessels.errors import NotFoundError
from retina_vessels.io import get_stem
from retina_vessels.pipelines.annotation_images import ClientImage
from retina_vessels.server.routes.dependencies import CallerDep, ServicesDep
from retina_vessels.server.routes.payloads import (
    JsonFormField,
    create_attachment,
    describe_file_response,
    get_upload_name,
    parse_json_object,
    save_upload,
)
from retina_vessels.server.schemas import EmptyResponse, ImageInfo, UploadResponse

router = APIRouter(prefix="/datastore")


@router.get("/image", **describe_file_response())
def download_image(services: ServicesDep, image: str) -> Response:
    """Return a photograph without its metadata, in a format that 3D Slicer loads."""
    client_image = ClientImage.from_study(services.study, image)
    return create_attachment(client_image.name, client_image.content)


@router.head("/image")
def check_image(services: ServicesDep, image: str, check_sum: str | None = None) -> None:
    """Answer 404 unless the photograph exists, and its download has `check_sum` if given."""
    services.study.refresh_record(image)
    if check_sum:
        actual = ClientImage.from_study(services.study, image).sha256
        if check_sum.removeprefix("SHA256:") != actual:
            raise NotFoundError(f"{image!r} has the checksum SHA256:{actual}, not {check_sum}")


@router.put("/", include_in_schema=False)
@router.put("/image")
def upload_image(
    services: ServicesDep,
    caller: CallerDep,
    file: UploadFile,
    image: str = "",
    params: JsonFormField = "{}",
) -> UploadResponse:
    """Add a photograph under the id `image`, or else under its file's stem."""
    info, name = parse_json_object(params, "params"), get_upload_name(file)
    with save_upload(file) as path:
        image_id = services.study.add_photograph(
            image or get_stem(PurePath(name)), path, info, name, may_restore=caller.is_lead
        )
    return UploadResponse(image=image_id)


@router.delete("/", include_in_schema=False)
@router.delete("/image")
def delete_image(services: ServicesDep, id: str) -> EmptyResponse:
    """Hide a photograph and its labels. No file is deleted."""
    services.study.set_removed(id, removed=True)
    return EmptyResponse()


@router.post("/image/restore")
def restore_image(services: ServicesDep, image: str) -> EmptyResponse:
    """Bring back a hidden photograph and its labels."""
    services.study.set_removed(image, removed=False)
    return EmptyResponse()


@router.put("/image/ungradable")
def mark_ungradable(
    services: ServicesDep,
    caller: CallerDep,
    image: str,
    ungradable: bool = True,
    client_id: str = "",
) -> None:
    """Take a photograph out of the queue or, with `ungradable=false`, put it back."""
    services.study.set_ungradable(image, caller.resolve_name(client_id) if ungradable else None)


@router.get("/image/info")
def get_image_info(services: ServicesDep, image: str) -> ImageInfo:
    """Return a photograph's metadata and notes."""
    return ImageInfo.model_validate(services.datastore.get_image_info(image))


@router.put("/image/info")
def update_image_info(services: ServicesDep, image: str, info: JsonFormField = "{}") -> None:
    """Merge `info` into a photograph's notes."""
    services.datastore.update_image_info(image, parse_json_object(info, "info"))
