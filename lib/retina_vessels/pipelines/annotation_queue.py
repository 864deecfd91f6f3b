"""Assign a study's next photograph to a grader."""

from typing import Literal

from retina_vessels.errors import ImageError, NotFoundError
from retina_vessels.inference.localizer import locate_fundus
from retina_vessels.pipelines.annotation import load_study_image
from retina_vessels.studies import Study
from retina_vessels.studies.masking import is_second_grader
from retina_vessels.studies.storage.index import REGIONS_ORDER

GradingTask = Literal["regions", "whole", "second", "rejected"]


def assign_next_image(study: Study, order: str, user_name: str) -> str | None:
    """Assign the next photograph in `order` to a grader, and return its id.

    Files that are unreadable or no fundus photographs are flagged and skipped.
    """
    attempted_ids = set()
    while (image_id := study.assign_next_image(order, user_name)) and image_id not in attempted_ids:
        attempted_ids.add(image_id)
        try:
            image = load_study_image(study, image_id)
        except (ImageError, NotFoundError):
            continue
        if reason := locate_fundus(image.photograph.pixels).rejection_reason:
            study.set_image_problem(image_id, f"{image.record.path}: {reason}")
        else:
            study.labels.record_opened(image_id, image.photograph, user_name)
            return image_id
    return None


def get_grading_task(study: Study, image_id: str, order: str, user_name: str) -> GradingTask:
    """Return what the grader is asked to do with a photograph that `order` assigned."""
    if is_second_grader(study.get_record(image_id), user_name):
        return "second"
    if study.queue.is_rejected(image_id):
        return "rejected"
    return "regions" if order == REGIONS_ORDER else "whole"
