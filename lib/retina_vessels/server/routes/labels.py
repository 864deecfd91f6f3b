"""Labels and their history."""

from pathlib import PurePosixPath
from typing import Any

from fastapi import APIRouter, Response, UploadFile
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError

from retina_vessels.pipelines.annotation_labels import LabelReceipt
from retina_vessels.server.routes.dependencies import CallerDep, ServicesDep, UserNameDep
from retina_vessels.server.routes.payloads import (
    JsonFormField,
    create_attachment,
    describe_file_response,
    get_upload_name,
    parse_json_object,
    save_upload,
)
from retina_vessels.server.schemas import (
    LabelHistoryEntry,
    LabelInfo,
    LabelSegments,
    LabelVersionResponse,
    ReviewedRegions,
    SaveLabelResponse,
    WarningResponse,
)
from retina_vessels.studies import FINAL
from retina_vessels.studies.masking import list_visible_versions, mask_record
from retina_vessels.studies.records import Region

router = APIRouter(prefix="/datastore/label")


@router.put("", response_model_exclude_unset=True)
def save_label(
    services: ServicesDep,
    caller: CallerDep,
    image: str,
    label: UploadFile,
    tag: str = FINAL,
    params: JsonFormField = "{}",
    picture: str | None = None,
    replaces: int | None = None,
) -> SaveLabelResponse:
    """Store a label, and check it against its photograph. The response means that it is on disk.

    `picture` and `replaces` are the `picture` and `label_version` from /editing/open. If
    `params.label_info` names artery or vein segments that the file marks, it is an anatomy label.
    With `params.reviewed_regions`, a list of [x, y, width, height], it is a partial label.
    """
    info = parse_json_object(params, "params")
    user_name = caller.resolve_name(info.get("client_id"))
    reviewed_regions = _parse_regions(info)
    info.pop("reviewed_regions", None)
    with save_upload(label) as path:
        receipt = services.labels.submit_label(
            image,
            path,
            user_name=user_name,
            tag=tag or FINAL,
            info=info | {"client_id": user_name},
            file_name=get_upload_name(label),
            image_hash=picture,
            base_version=replaces,
            segments=_parse_segments(info),
            reviewed_regions=reviewed_regions,
        )
    return SaveLabelResponse(image=image, label=image, tag=receipt.tag, **format_receipt(receipt))


@router.get("", **describe_file_response())
def download_label(
    services: ServicesDep,
    user_name: UserNameDep,
    label: str,
    tag: str = FINAL,
    version: int | None = None,
) -> Response:
    """Return the file as it was submitted: the current one, or any `version` from the history."""
    study = services.study
    if version is None:
        record, label_version = services.datastore.find_label(label, tag, user_name)
    else:
        record = mask_record(study.refresh_record(label, include_removed=True), user_name)
        label_version = record.get_version(version)
    name = PurePosixPath(record.id + label_version.suffix).name
    return create_attachment(name, study.labels.read_content(record, label_version))


@router.head("")
def check_label(
    services: ServicesDep, user_name: UserNameDep, image: str, tag: str = FINAL
) -> None:
    """Answer 404 unless the photograph has a label with `tag`."""
    services.datastore.find_label(image, tag, user_name)


@router.delete("", response_model_exclude_none=True)
def delete_label(
    services: ServicesDep, caller: CallerDep, id: str, tag: str = FINAL, client_id: str = ""
) -> WarningResponse:
    """Withdraw a label. It stays in the history, and can be restored."""
    user_name = caller.resolve_name(client_id)
    return WarningResponse(warning=services.labels.delete_label(id, tag, user_name=user_name))


@router.get("/info")
def get_label_info(
    services: ServicesDep, user_name: UserNameDep, label: str, tag: str = FINAL
) -> LabelInfo:
    """Return the current label's author, time, version and notes."""
    return LabelInfo.model_validate(services.datastore.get_label_info(label, tag, user_name))


@router.put("/info")
def update_label_info(
    services: ServicesDep,
    user_name: UserNameDep,
    label: str,
    tag: str = FINAL,
    info: JsonFormField = "{}",
) -> None:
    """Merge `info` into the current label's notes."""
    services.datastore.update_label_info(label, tag, parse_json_object(info, "info"), user_name)


@router.get("/history")
def list_label_history(
    services: ServicesDep, user_name: UserNameDep, image: str
) -> list[LabelHistoryEntry]:
    """List every label version of a photograph, oldest first."""
    record = mask_record(services.study.refresh_record(image, include_removed=True), user_name)
    return [
        LabelHistoryEntry(
            version=version.number,
            tag=version.tag,
            state=record.get_version_state(version),
            who=version.user_name,
            when=version.created_at,
            archived_as=version.archived,
            started_from=version.prediction.model if version.prediction else None,
            model_version=version.prediction.version if version.prediction else None,
            style=version.prediction.style if version.prediction else None,
        )
        for version in list_visible_versions(record)
    ]


@router.post("/restore", response_model_exclude_unset=True)
def restore_label(
    services: ServicesDep, caller: CallerDep, image: str, version: int, client_id: str = ""
) -> LabelVersionResponse:
    """Make an earlier `version` the current label again, as a new version."""
    user_name = caller.resolve_name(client_id)
    receipt = services.labels.restore_label(image, version, user_name=user_name)
    return LabelVersionResponse(**format_receipt(receipt))


def _parse_regions(params: dict[str, Any]) -> list[Region] | None:
    try:
        regions = ReviewedRegions.model_validate(params).reviewed_regions
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from error
    return None if regions is None else [Region(*region) for region in regions]


def _parse_segments(params: dict[str, Any]) -> list[tuple[str, int]]:
    """Return the (name, value) pairs of `label_info`. In another form, it is only a note."""
    try:
        return [(item.name, item.idx) for item in LabelSegments.model_validate(params).label_info]
    except ValidationError:
        return []


def format_receipt(receipt: LabelReceipt) -> dict[str, Any]:
    """Return the fields of a `LabelVersionResponse`, without the optional ones that are empty."""
    optional_fields = {
        "warning": ". ".join(receipt.warnings) or None,
        "notice": receipt.notice,
        "archived": receipt.archived,
    }
    return {"version": receipt.version, "suspect": receipt.suspect} | {
        key: value for key, value in optional_fields.items() if value is not None
    }
