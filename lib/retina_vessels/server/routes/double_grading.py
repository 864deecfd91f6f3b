"""Masked double grading: its fraction, the graders' agreement, and adjudication. For leads."""

import functools

from fastapi import APIRouter, UploadFile

from retina_vessels.pipelines.double_grading import Choice, PairComparison
from retina_vessels.pipelines.grader_agreement import AgreementReport, compute_grader_agreement
from retina_vessels.server.double_grading_schemas import (
    DifferenceResponse,
    DoubleGradingResponse,
    PairLabel,
    PairResponse,
    PendingPair,
)
from retina_vessels.server.error_responses import ApiError, ErrorCode
from retina_vessels.server.routes.dependencies import ServicesDep, UserNameDep
from retina_vessels.server.routes.labels import format_receipt
from retina_vessels.server.routes.payloads import get_upload_name, pack_mask, save_upload
from retina_vessels.server.schemas import LabelVersionResponse
from retina_vessels.studies.masking import require_label_pair

router = APIRouter(prefix="/double-grading")


@router.get("/")
def get_double_grading(services: ServicesDep) -> DoubleGradingResponse:
    """Return the fraction, and what awaits a second grader or an adjudication."""
    status = services.study.double_grading.get_status()
    pending = []
    for record, pair in status.pairs:
        if not pair.is_adjudicated:
            first_by, second_by = pair.get_grader_names(record)
            pending.append(PendingPair(image=record.id, first_by=first_by, second_by=second_by))
    return DoubleGradingResponse(
        fraction=status.fraction,
        awaiting_second=len(status.awaiting_second),
        awaiting_adjudication=pending,
        adjudicated=len(status.pairs) - len(pending),
        marked_ungradable=[record.id for record in status.ungradable],
    )


@router.put("/")
def set_double_grading(services: ServicesDep, fraction: float) -> DoubleGradingResponse:
    """Send this fraction of the finished labels, from 0 to 1, to a second grader."""
    services.study.double_grading.set_fraction(fraction)
    return get_double_grading(services)


@router.get("/agreement")
async def get_agreement(services: ServicesDep) -> AgreementReport:
    """Return the agreement by photograph, by grader and by measure."""
    return await services.run_in_inference_pool(lambda: compute_grader_agreement(services.study))


@router.get("/pair")
def get_pair(services: ServicesDep, image: str) -> PairResponse:
    """Return both graders' newest labels of a photograph, with their differences."""
    record = services.study.refresh_record(image)
    pair = require_label_pair(record)
    first, second = pair.latest_first, pair.latest_second
    comparison = PairComparison.from_versions(services.study, record, first, second)
    first_by, second_by = record.get_first_submission(first).user_name, second.user_name
    return PairResponse(
        image=record.id,
        picture=str(record.fingerprint),
        first=PairLabel(who=first_by, version=first.number, mask=pack_mask(comparison.first_mask)),
        second=PairLabel(
            who=second_by, version=second.number, mask=pack_mask(comparison.second_mask)
        ),
        f1=comparison.compute_f1(),
        adjudicated=pair.is_adjudicated,
        differences=[
            DifferenceResponse(**region._asdict(), pixel_count=pixel_count)
            for region, pixel_count in comparison.find_differences()
        ],
    )


@router.put("/adjudication", response_model_exclude_unset=True)
def save_adjudication(
    services: ServicesDep,
    user_name: UserNameDep,
    image: str,
    picture: str | None = None,
    first_version: int | None = None,
    second_version: int | None = None,
    choice: Choice | None = None,
    label: UploadFile | None = None,
) -> LabelVersionResponse:
    """Make one grader's label (`choice`), or an uploaded mask (`label`), the final label.

    `picture` and the versions are those from /double-grading/pair. If one has changed, it is 409.
    """
    submit = functools.partial(
        services.labels.submit_adjudication,
        user_name=user_name,
        image_hash=picture,
        versions=(first_version, second_version),
    )
    if choice and not label:
        receipt = submit(image, choice)
    elif label and not choice:
        with save_upload(label) as path:
            receipt = submit(image, path, file_name=get_upload_name(label))
    else:
        detail = "expected exactly one of `choice` and an uploaded `label`"
        raise ApiError(ErrorCode.INVALID_REQUEST, detail)
    return LabelVersionResponse(**format_receipt(receipt))
