"""Acquisition scores: the expected value of labelling each photograph."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from retina_vessels.errors import ImageError, NotAFundusError, NotFoundError
from retina_vessels.inference import Segmentation, Segmenter
from retina_vessels.quality.image_quality import ImageQuality
from retina_vessels.studies import Study
from retina_vessels.studies.queue import AcquisitionScore
from retina_vessels.types import FloatArray

# Of `Segmentation.confident_fraction`. Good training photographs have 0.05 or more.
MIN_GRADABLE_FRACTION = 0.015
# The number of photographs that are ranked in the `diverse` and the `regions` order.
RANKED_COUNT = 64
# In the `regions` order, one photograph in this many is selected as in the `diverse` order.
UNCERTAIN_INTERVAL = 6
# Bounds the distance matrix from which the typical photographs are selected.
MAX_COVERAGE_SAMPLE_COUNT = 512
# Larger than any distance between feature vectors.
MAX_FEATURE_DISTANCE = 1e3
# At the working scale. It keeps the field's edge out of the contrast features.
FOV_EROSION_SIZE_PX = 25
CONTRAST_SIGMAS_PX = (0.7, 1.5, 3, 6)


def score_photograph(
    study: Study, segmenter: Segmenter, image_id: str, signature: str, scorer_id: str
) -> bool:
    """Store a photograph's score, or exclude it from the queue if it is no fundus photograph.

    Args:
        study: the study.
        segmenter: the serving model.
        image_id: the photograph.
        signature: its file signature, for which the score is valid.
        scorer_id: identifies the model version, for which the score is valid.

    Returns:
        False if the file is missing or unreadable, as it is while it is being copied.
    """
    try:
        record = study.refresh_record(image_id)
        result = segmenter(study.load_image(record, remember=False))
    except NotAFundusError as error:
        study.set_image_problem(image_id, f"{record.path}: {error}")
    except (ImageError, NotFoundError):
        return False
    else:
        score, features = compute_acquisition_score(result), compute_feature_vector(result)
        estimated_f1 = ImageQuality.from_segmentation(result).estimated_f1 or 0
        study.queue.set_score(image_id, signature, scorer_id, score, estimated_f1, features)
    return True


def compute_acquisition_score(result: Segmentation) -> float:
    """Return the model's uncertainty, negated if the photograph is too poor to grade."""
    quality = ImageQuality.from_image(result.working_image, result.crop_params.working_fov)
    is_gradable = result.confident_fraction >= MIN_GRADABLE_FRACTION and not quality.list_flags()
    return result.uncertainty if is_gradable else -result.uncertainty


def compute_feature_vector(result: Segmentation) -> bytes:
    """Return float32 features of colour, contrast at four scales, vessel fraction and resolution.

    All are logarithms, so that distances are comparable between features.
    """
    kernel = np.ones((FOV_EROSION_SIZE_PX, FOV_EROSION_SIZE_PX), np.uint8)
    fov_mask = cv2.erode(result.working_fov_mask.view(np.uint8), kernel)
    colour = np.array(cv2.mean(result.working_image, fov_mask)[:3]) + 8
    log_green, contrasts = np.log(result.working_image[..., 1] + np.float32(8)), []
    for sigma in CONTRAST_SIGMAS_PX:
        blurred = cv2.GaussianBlur(log_green, (0, 0), sigma)
        contrasts.append(cv2.mean(cv2.absdiff(log_green, blurred), fov_mask)[0] + 1e-4)
        log_green = blurred
    vessel_fraction, diameter = result.confident_fraction + 0.01, result.crop_params.fov.diameter
    return np.log([*colour, *contrasts, vessel_fraction, diameter], dtype=np.float32).tobytes()


def select_diverse(scores: Sequence[AcquisitionScore], count: int = RANKED_COUNT) -> list[str]:
    """Return up to `count` image ids, greedily by uncertainty times distance in feature space.

    The distance is to the nearest photograph that is labelled, assigned or selected earlier.
    """
    if not scores:
        return []
    features, uncertainty, distance = _unpack_scores(scores)
    selected: list[str] = []
    while len(selected) < count and (priority := uncertainty * distance).any():
        index = int(priority.argmax())
        selected.append(scores[index].id)
        distance = np.minimum(distance, np.linalg.norm(features - features[index], axis=1))
    return selected


def select_covering(scores: Sequence[AcquisitionScore], count: int = RANKED_COUNT) -> list[str]:
    """Return up to `count` image ids that cover the study's cameras and appearances.

    A typical photograph is the one that most reduces the summed distance from all photographs to
    their nearest selected one (greedy facility location), so each group is represented in
    proportion, also one of poor quality. Every `UNCERTAIN_INTERVAL`-th is that of `select_diverse`,
    which reaches the rare and the hard ones.
    """
    if not scores:
        return []
    features, uncertainty, distance = _unpack_scores(scores)
    sample = np.random.default_rng(0).permutation(len(scores))[:MAX_COVERAGE_SAMPLE_COUNT]
    sample_distances = cdist(features[sample], features[sample])
    assigned_count = sum(score.is_assigned for score in scores)
    selected: list[str] = []
    while len(selected) < count:
        priority = uncertainty * distance
        reductions = np.maximum(distance[sample] - sample_distances, 0).sum(1)
        reductions *= distance[sample] > 0
        is_uncertain_turn = (assigned_count + len(selected) + 1) % UNCERTAIN_INTERVAL == 0
        if reductions.any() and not (is_uncertain_turn and priority.any()):
            index = int(sample[reductions.argmax()])
        elif priority.any():
            index = int(priority.argmax())
        else:
            break
        selected.append(scores[index].id)
        distance = np.minimum(distance, np.linalg.norm(features - features[index], axis=1))
    return selected


def _unpack_scores(scores: Sequence[AcquisitionScore]) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return N×F features, N uncertainties, and N distances to the nearest assigned photograph.

    The uncertainty of an assigned or hardly gradable photograph is 0.
    """
    features = np.stack([np.frombuffer(score.feature_vector, np.float32) for score in scores])
    is_assigned = np.array([score.is_assigned for score in scores], bool)
    uncertainty = np.maximum([score.uncertainty for score in scores], 0) * ~is_assigned
    distance = np.full(len(scores), MAX_FEATURE_DISTANCE)
    if is_assigned.any():
        distance = KDTree(features[is_assigned]).query(features)[0]
    return features, uncertainty, distance
