"""The methods paragraph of a cohort run, written from what its table holds."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from retina_vessels import __version__
from retina_vessels.measurement.zones import ZONE_B, ZONE_B_CIRCLE_COUNT, ZONE_C

_KNUDTSON_REFERENCE = (
    "Knudtson et al. Revised formulas for summarizing retinal vessel diameters. Curr Eye Res "
    "2003;27(3):143-149. doi:10.1076/ceyr.27.3.143.16049"
)
# By `NetworkConfig.architecture`.
_ARCHITECTURES = {
    "lea_unet": ("LEA U-Net", "Ouyang et al. 2023. doi:10.1007/s40747-023-01095-3"),
    "dau2net": ("(DA-U)²Net", "BMC Ophthalmology 2025. doi:10.1186/s12886-025-03908-0"),
}
_MASK_SOURCES = {
    "mask": "supplied as mask files",
    "corrected": "predictions by {model} that a grader corrected",
    "untouched": "predictions by {model} that a grader accepted untouched",
    "unknown": "graders' labels with no recorded prediction",
}
_PIXEL_SIZE_SOURCES = {
    "manifest": "a manifest",
    "dicom": "DICOM headers",
    "option": "one value for the run",
}
_STANDING_NOTICES = (
    "Flagged rows keep their values in measurements.csv. The paragraph assumes that you analyse "
    "only the rows in which `included` is True.",
    "Cite the data sets that each model's card names, too.",
)


class PredictionSettings(NamedTuple):
    """The columns of measurements.csv that describe a predicted mask."""

    model: str
    model_version: str
    style: str
    flips: bool
    scale: float
    precision: str


@dataclass
class CohortSummary:
    """The counts that a methods paragraph reports.

    Attributes:
        outcomes: rows by `ok`, `accepted` (flagged, and accepted on review), `doubtful` (flagged,
            and not decided), `rejected` or `failed`.
        reviewed_count: the rows with a current decision.
        rejection_reasons: rejected rows by reason.
        predictions: measured rows with a predicted mask, by settings.
        mask_sources: the other measured rows, by `mask` or `label_edits`, and `initial_model`.
        pixel_size_sources: measured rows by `pixel_size_source`.
        artery_vein_versions: measured rows with predicted classes, by the model's version.
        artery_vein_label_count: measured rows with a grader's classes or landmarks.
        fov_mask_count: measured rows whose field of view was given as a mask.
        architectures: those of the vessel model's members.
    """

    outcomes: Counter[str] = field(default_factory=Counter)
    reviewed_count: int = 0
    rejection_reasons: Counter[str] = field(default_factory=Counter)
    predictions: Counter[PredictionSettings] = field(default_factory=Counter)
    mask_sources: Counter[tuple[str, str | None]] = field(default_factory=Counter)
    pixel_size_sources: Counter[str] = field(default_factory=Counter)
    artery_vein_versions: Counter[str] = field(default_factory=Counter)
    artery_vein_label_count: int = 0
    fov_mask_count: int = 0
    architectures: tuple[str, ...] = ()


def render_methods(summary: CohortSummary, notices: list[str]) -> str:
    """Return the paragraph, its numbered references, and any `notices`, as plain text."""
    references: list[str] = []
    sentences = [
        f"Retinal vessels were measured with Retina Vessels {__version__} in a cohort of "
        f"{format_photograph_count(summary.outcomes.total())}.",
        *_describe_masks(summary, references),
        *_describe_measures(summary, references),
        *_describe_exclusions(summary),
    ]
    sections = {
        "Methods": [" ".join(sentences)],
        "References": [f"[{number}] {text}" for number, text in enumerate(references, 1)],
        "Check before publishing": [f"- {notice}" for notice in [*notices, *_STANDING_NOTICES]],
    }
    return "\n".join(
        "\n".join([title, "", *lines, ""]) for title, lines in sections.items() if lines
    )


def format_photograph_count(count: int) -> str:
    """Return `1 photograph` or `<count> photographs`."""
    return f"{count} photograph{'' if count == 1 else 's'}"


def _add_reference(references: list[str], reference: str) -> str:
    """Append `reference` if it is new, and return its marker."""
    if reference not in references:
        references.append(reference)
    return f"[{references.index(reference) + 1}]"


def _describe_masks(summary: CohortSummary, references: list[str]) -> list[str]:
    sentences = []
    for settings, count in summary.predictions.items():
        known = [_ARCHITECTURES[name] for name in summary.architectures if name in _ARCHITECTURES]
        networks = [f"based on {name} {_add_reference(references, text)}" for name, text in known]
        details = [
            *networks,
            f"version {settings.model_version}",
            f"{settings.style} drawing style",
            f"scale factor {settings.scale:g}",
            f"{'with' if settings.flips else 'no'} test-time flips",
            f"{settings.precision} precision",
        ]
        sentences.append(
            f"The vessels of {format_photograph_count(count)} were segmented by the model "
            f"{settings.model} ({', '.join(details)})."
        )
    sentences += [
        f"The vessel masks of {format_photograph_count(count)} were "
        f"{_MASK_SOURCES[source].format(model=model)}."
        for (source, model), count in summary.mask_sources.items()
    ]
    if count := summary.fov_mask_count:
        sentences.append(f"The field of view was supplied for {format_photograph_count(count)}.")
    sentences += [
        f"In {format_photograph_count(count)}, arteries and veins were classified by the model "
        f"artery_vein (version {version}), and the optic disc and fovea were located automatically."
        for version, count in summary.artery_vein_versions.items()
    ]
    if count := summary.artery_vein_label_count:
        sentences.append(
            f"A grader's artery/vein label was used for {format_photograph_count(count)}."
        )
    return sentences


def _describe_measures(summary: CohortSummary, references: list[str]) -> list[str]:
    sentences = [
        "Density, tortuosity and box-counting fractal dimension were computed from each mask and "
        "its centre lines, within the field of view.",
        "Vessel widths were measured on the green channel, by least-squares fits of a blurred "
        "vessel profile with a central reflex to cross-sections along the centre lines; the blur "
        "was estimated for each photograph from its widest vessels.",
    ]
    if summary.artery_vein_versions or summary.artery_vein_label_count:
        sentences += [
            "Every vessel without a grader's class was given the model's most probable class.",
            f"Zone B was the ring from {ZONE_B[0]:g} to {ZONE_B[1]:g} disc diameters from the "
            f"optic disc's centre, and zone C that from {ZONE_C[0]:g} to {ZONE_C[1]:g}.",
            "The central retinal artery and vein equivalents (CRAE, CRVE) combine the six widest "
            f"(at least four) arteries or veins that cross each of {ZONE_B_CIRCLE_COUNT} "
            "circles in zone B by "
            f"Knudtson's formulas {_add_reference(references, _KNUDTSON_REFERENCE)}, and are the "
            "mean over the circles; AVR is their ratio.",
            "Their widths are the mask's, calibrated to the fitted widths by a robust linear "
            "regression within each photograph and then moved towards each section's own fit.",
        ]
    sources = [
        f"{_PIXEL_SIZE_SOURCES[source]} ({format_photograph_count(count)})"
        for source, count in summary.pixel_size_sources.items()
    ]
    sentences.append(
        f"Pixel sizes came from {' and '.join(sources)}, with no further correction for ocular "
        "magnification."
        if sources
        else "No pixel size was given, so lengths are in pixels or relative to the field of view."
    )
    return sentences


def _describe_exclusions(summary: CohortSummary) -> list[str]:
    outcomes = summary.outcomes
    reasons = "; ".join(
        f"{reason or 'no reason given'}: {count}"
        for reason, count in summary.rejection_reasons.most_common()
    )
    included_count = outcomes["ok"] + outcomes["accepted"]
    return [
        f"Visual review covered {format_photograph_count(summary.reviewed_count)}."
        if summary.reviewed_count
        else "No visual review was recorded.",
        f"Exclusions: {outcomes['failed']} could not be measured, {outcomes['rejected']} rejected "
        f"on review{f' ({reasons})' if reasons else ''}, and {outcomes['doubtful']} flagged by the "
        "automatic checks and not accepted on review.",
        f"This left {format_photograph_count(included_count)}, including {outcomes['accepted']} "
        "flagged but accepted on review.",
    ]
