"""Find the artery/vein annotations of the photographs that `evaluate` scores."""

import logging
from collections.abc import Sequence
from pathlib import Path

from retina_vessels.data.artery_vein_sources import LABEL_DIRECTORY_NAME
from retina_vessels.errors import DataError
from retina_vessels.io.output_paths import STUDY_DIRECTORY
from retina_vessels.io.pairing import ARTERY_VEIN_NAMING, describe_ambiguity, find_masks
from retina_vessels.studies import Study
from retina_vessels.studies.anatomy_labels import AnatomyLabel
from retina_vessels.studies.landmarks import Landmarks

logger = logging.getLogger(__name__)


def find_artery_vein_annotations(
    photographs: Sequence[Path], data_directories: Sequence[Path], directory: Path | None = None
) -> dict[Path, AnatomyLabel]:
    """Return the annotation of each of `photographs` that has one.

    Args:
        photographs: absolute paths.
        data_directories: the data sets and studies that they come from. A study supplies its
            anatomy labels, and a data set the files in `artery_vein/` beside its `images/`.
        directory: artery/vein maps that take precedence over those.

    Raises:
        DataError: `directory` has no map of any photograph.
    """
    annotations: dict[Path, AnatomyLabel] = {}
    given_paths: dict[Path, Path] = {}
    for root in (each.resolve() for each in data_directories):
        if (root / STUDY_DIRECTORY).is_dir():
            study = Study(root)
            annotations |= {
                study.directory.locate(row.path): label
                for row in study.rows()
                if (label := study.anatomy.get_label(row.record))
            }
            given_paths |= {study.directory.locate(r.path): Path(r.path) for r in study.rows()}
            continue
        for split_root in (root, root / "train", root / "test"):
            paths = _make_relative(photographs, split_root / "images")
            if (split_root / LABEL_DIRECTORY_NAME).is_dir():
                annotations |= _pair_maps(paths, split_root / LABEL_DIRECTORY_NAME)
            given_paths |= paths
    if directory:
        given = _pair_maps({p: given_paths.get(p, Path(p.name)) for p in photographs}, directory)
        if not given:
            raise DataError(
                f"expected artery/vein maps such as {photographs[0].stem}_artery_vein.png in "
                f"{directory}, found none that matches a photograph"
            )
        annotations |= given
    return {path: annotations[path] for path in photographs if path in annotations}


def _make_relative(paths: Sequence[Path], root: Path) -> dict[Path, Path]:
    return {path: path.relative_to(root) for path in paths if path.is_relative_to(root)}


def _pair_maps(relative_paths: dict[Path, Path], directory: Path) -> dict[Path, AnatomyLabel]:
    pairing = find_masks(relative_paths, directory, ARTERY_VEIN_NAMING)
    for photograph, candidates in pairing.ambiguous.items():
        reason = describe_ambiguity(candidates)
        logger.warning("%s is left out of the artery/vein measures: %s", photograph.name, reason)
    return {
        photograph: AnatomyLabel(path, 0, "", Landmarks(annotated=()), None)
        for photograph, path in pairing.masks.items()
    }
