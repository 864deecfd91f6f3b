"""Compare two graders' labels of one photograph, and store a lead's decision between them."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import cv2
import numpy as np

from retina_vessels.errors import ConflictError
from retina_vessels.learning.finetuning.promotion import compute_f1, count_overlap
from retina_vessels.quality.centerline_agreement import dilate_mask
from retina_vessels.studies import LabelVersion, Record, Study
from retina_vessels.studies.masking import require_label_pair
from retina_vessels.studies.records import Region
from retina_vessels.types import Mask

MAX_DIFFERENCE_COUNT = 20
# Of the photograph's shorter side. A smaller offset is a difference in width, not in vessels.
TOLERANCE_FRACTION = 1 / 512

Choice = Literal["first", "second"]


class Difference(NamedTuple):
    """A connected part of one label that the other lacks: its bounding box and its area."""

    region: Region
    pixel_count: int


@dataclass(frozen=True)
class PairComparison:
    """The H×W masks of two labels of one photograph."""

    first_mask: Mask
    second_mask: Mask

    @classmethod
    def from_versions(
        cls, study: Study, record: Record, first: LabelVersion, second: LabelVersion
    ) -> "PairComparison":
        """Decode two label versions of `record`."""
        return cls(study.labels.mask(record, first), study.labels.mask(record, second))

    def compute_f1(self) -> float:
        """Return the F1 (Dice coefficient) of the two masks."""
        counts = count_overlap(self.first_mask, self.second_mask, np.ones_like(self.first_mask))
        return float(compute_f1(np.array(counts)))

    def find_differences(self) -> list[Difference]:
        """Return up to `MAX_DIFFERENCE_COUNT` parts that only one grader drew, largest first."""
        first, second = self.first_mask, self.second_mask
        radius = max(1, TOLERANCE_FRACTION * min(first.shape))
        differs = first & ~dilate_mask(second, radius) | second & ~dilate_mask(first, radius)
        stats = cv2.connectedComponentsWithStats(differs.view(np.uint8))[2][1:]
        largest = stats[np.argsort(-stats[:, cv2.CC_STAT_AREA])[:MAX_DIFFERENCE_COUNT]]
        return [Difference(Region(*box), area) for *box, area in largest.tolist()]


def adjudicate_image(
    study: Study,
    image_id: str,
    decision: Path | Choice,
    user_name: str,
    *,
    file_name: str | None = None,
    image_hash: str | None = None,
    versions: tuple[int | None, int | None] = (None, None),
) -> LabelVersion:
    """Store a lead's decision as the final label. Both graders' labels stay in the history.

    Args:
        study: the study.
        image_id: a photograph with two labels.
        decision: the label to keep, or the file of a mask that merges them.
        user_name: the lead.
        file_name: the file's name in error messages.
        image_hash: the fingerprint of the photograph that the lead saw.
        versions: the numbers of the first and the second label that the lead saw.

    Raises:
        NotFoundError: the photograph has no second label.
        ConflictError: the photograph or one of the labels was replaced.
    """
    record = study.refresh_record(image_id)
    pair = require_label_pair(record)
    info = {}
    with tempfile.TemporaryDirectory() as directory:
        if isinstance(decision, Path):
            path = decision
        elif image_hash in (None, record.fingerprint):
            chosen = pair.latest_first if decision == "first" else pair.latest_second
            path, info = Path(directory, f"label{chosen.suffix}"), {"drawn_by": chosen.user_name}
            path.write_bytes(study.labels.read_content(record, chosen))
        else:
            raise ConflictError(f"{image_id} was replaced after you opened it: open it again")
        return study.labels.save(
            record.id,
            path,
            user_name=user_name,
            info=info,
            name=file_name,
            image_hash=image_hash or record.fingerprint,
            adjudicated=(
                versions[0] or pair.latest_first.number,
                versions[1] or pair.latest_second.number,
            ),
        )
