"""The status line's sentences about an image and about the queue."""

from __future__ import annotations

from .schemas import CUSTOM_STYLE, REJECTED_TASK, Assignment, OpenedImage


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular or the regular plural of `noun`."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def describe_model(image: OpenedImage) -> str:
    """Return the model, version and style that segmented `image`."""
    prediction = image.prediction
    version = f" version {prediction.model_version}" if prediction.model_version else ""
    style = f", {prediction.style} style" if prediction.style not in (None, CUSTOM_STYLE) else ""
    return prediction.model + version + style


def describe_image(image: OpenedImage) -> str:
    """Return the image's id, the source of its mask, and its state."""
    if pair := image.pair:
        return (
            f"{image.image_id}: labelled first by {pair.first_by} and second by {pair.second_by}, "
            f"who agree with an F1 of {pair.f1:.3f}."
        )
    remarks = [f"segmented by {describe_model(image)}"]
    if image.labelled_by:
        remarks = [f"labelled by {image.labelled_by}"]
    if image.reviewed_regions:
        remarks.append(f"with {format_count(len(image.reviewed_regions), 'reviewed region')}")
    if image.task == REJECTED_TASK:
        remarks.append("rejected in a cohort review")
    if image.is_ungradable:
        remarks.append("marked ungradable")
    return f"{image.image_id}: {', '.join(remarks)}."


def describe_empty_queue(assignment: Assignment) -> str:
    """Return why the queue has no image for this grader."""
    templates = (
        (
            assignment.held_count,
            "unlabelled image",
            "{} held by other graders. Try again later, or pick one from the list.",
        ),
        (
            assignment.partly_reviewed_count,
            "image",
            "{} partly reviewed. Choose another order to grade whole images.",
        ),
        (assignment.awaiting_other_count, "image", "{} waiting for a second grader."),
    )
    sentences = [
        template.format(f"{format_count(count, noun)} {'is' if count == 1 else 'are'}")
        for count, noun, template in templates
        if count
    ]
    return " ".join(sentences) or "No other image is waiting."
