"""The study as a whole: its listing, and its labelled data as a ZIP file."""

import tempfile
from collections.abc import Iterator
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse

from retina_vessels.pipelines.annotation_images import write_dataset_zip
from retina_vessels.server.routes.dependencies import ServicesDep, UserNameDep
from retina_vessels.server.routes.payloads import ZIP_MEDIA_TYPE, describe_file_response
from retina_vessels.server.schemas import DatalistEntry, DatastoreListing, ImageCounts

router = APIRouter(prefix="/datastore")

CHUNK_BYTES = 2**20


@router.get("/")
def list_datastore(
    services: ServicesDep,
    user_name: UserNameDep,
    output: Literal["stats", "all", "train"] = "stats",
) -> ImageCounts | DatastoreListing | list[DatalistEntry]:
    """Count the images (`stats`), list all of them (`all`), or list the labelled ones (`train`)."""
    datastore = services.datastore
    datastore.refresh()
    if output == "all":
        return DatastoreListing.model_validate(datastore.json(user_name))
    if output == "train":
        return [DatalistEntry.model_validate(entry) for entry in datastore.datalist(user_name)]
    return ImageCounts.model_validate(datastore.status())


@router.get("/dataset", **describe_file_response(ZIP_MEDIA_TYPE))
def download_dataset(
    services: ServicesDep,
    user_name: UserNameDep,
    limit_cases: Annotated[int | None, Query(ge=0)] = None,
) -> StreamingResponse:
    """Return the labelled photographs and their PNG masks as a ZIP file."""
    file = tempfile.TemporaryFile()  # noqa: SIM115  (closed by iter_chunks)
    load_reference = services.annotator.models.load_reference
    write_dataset_zip(services.study, file, limit_cases, load_reference, user_name)

    def iter_chunks() -> Iterator[bytes]:
        with file:
            file.seek(0)
            yield from iter(lambda: file.read(CHUNK_BYTES), b"")

    headers = {"Content-Disposition": 'attachment; filename="dataset.zip"'}
    return StreamingResponse(iter_chunks(), media_type=ZIP_MEDIA_TYPE, headers=headers)
