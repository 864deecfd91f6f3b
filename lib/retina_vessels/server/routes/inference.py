"""Segment a photograph of the study, or an upload."""

import uuid
from typing import Literal

from fastapi import APIRouter, Response, UploadFile
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from urllib3 import encode_multipart_formdata

from retina_vessels.errors import NotFoundError
from retina_vessels.io import read_photograph
from retina_vessels.server.error_responses import ApiError, ErrorCode
from retina_vessels.server.monailabel.infer_tasks import InferResult
from retina_vessels.server.routes.dependencies import CallerDep, ServicesDep, check_choice
from retina_vessels.server.routes.payloads import (
    BINARY_MEDIA_TYPE,
    JsonFormField,
    create_attachment,
    get_upload_name,
    parse_json_object,
    save_upload,
)
from retina_vessels.server.schemas import InferParams, InferResultParams
from retina_vessels.studies.records import PARTIAL, SECOND, SUBMITTED_TAGS

router = APIRouter()

JSON_MEDIA_TYPE = "application/json"


@router.post(
    "/infer/{model}",
    response_model=InferResultParams,
    responses={200: {"content": {"multipart/form-data": {}, BINARY_MEDIA_TYPE: {}}}},
)
async def run_inference(
    services: ServicesDep,
    caller: CallerDep,
    model: str,
    image: str = "",
    params: JsonFormField = "{}",
    file: UploadFile | None = None,
    output: Literal["all", "image", "json"] = "all",
) -> Response:
    """Return the mask as W×H×1 NRRD (`image`), its `params` (`json`), or both (`all`).

    `image` is an id in the study; an uploaded `file` replaces it. `params` may set `style`,
    `flips`, `force`, `save_label` and `label_tag`, and for the model `trace`, `foreground`.
    """
    task = services.infer_tasks[check_choice("model", model, services.infer_tasks)]
    if not image and not file:
        detail = "give an image's id as `image`, or upload a photograph as `file`"
        raise ApiError(ErrorCode.INVALID_REQUEST, detail)
    raw_params = parse_json_object(params, "params")
    infer_params = _validate_params(raw_params)
    user_name = caller.resolve_name(raw_params.get("client_id"))

    def run_task() -> InferResult:
        if not file:
            return task.infer_study_image(image, infer_params, user_name)
        name = get_upload_name(file)
        with save_upload(file) as path:
            photograph = read_photograph(path, name, self_contained=True)
            return task.infer_photograph(photograph, name, infer_params)

    return _format_result(await services.run_in_inference_pool(run_task), output)


@router.put("/session/", include_in_schema=False)
def refuse_session() -> None:
    """Explain the 404 that the upstream plug-in gets for a photograph outside the study."""
    raise NotFoundError("this server keeps no sessions: upload the image to the study first")


def _validate_params(raw_params: dict[str, object]) -> InferParams:
    try:
        params = InferParams.model_validate(raw_params)
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from error
    if params.save_label and (tag := params.label_tag) in (*SUBMITTED_TAGS, PARTIAL, SECOND):
        detail = f"label_tag: a prediction cannot be saved as {tag!r}, only a person's label"
        raise ApiError(ErrorCode.INVALID_REQUEST, detail)
    return params


def _format_result(result: InferResult, output: str) -> Response:
    params_json = result.params.model_dump_json(exclude_unset=True)
    if output == "json":
        return Response(params_json, media_type=JSON_MEDIA_TYPE)
    # MONAI Label's client saves the result under this name, in a directory that it may share.
    name = f"vessels-{uuid.uuid4().hex[:12]}.nrrd"
    if output == "image":
        return create_attachment(name, result.nrrd)
    body, content_type = encode_multipart_formdata(
        {
            "params": (None, params_json, JSON_MEDIA_TYPE),  # type: ignore[dict-item]
            "image": (name, result.nrrd, BINARY_MEDIA_TYPE),
        }
    )
    return Response(body, media_type=content_type)
