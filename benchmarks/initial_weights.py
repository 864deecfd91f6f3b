"""The weights from which the adaptation benchmarks start.

The pretrained models are trained on FIVES, so it is a new camera only to those of commit 4935af0:

    git archive 4935af0:lib/retina_vessels/weights --prefix=old_weights/ | tar -x
"""

import argparse
import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from retina_vessels.models.registry import APP_DIRECTORY, CONFIG_DIRECTORY, WEIGHTS_DIRECTORY


def add_weights_option(parser: argparse.ArgumentParser) -> None:
    """Add `--weights DIR`, which defaults to the pretrained weights."""
    parser.add_argument(
        "--weights",
        type=Path,
        default=WEIGHTS_DIRECTORY,
        metavar="DIR",
        help="the directory of <model>.safetensors to start from; for FIVES, that of 4935af0",
    )


@contextlib.contextmanager
def replace_pretrained_weights(weights_directory: Path) -> Iterator[None]:
    """Make child processes import a copy of the package that has these weights.

    The label check and the promotion check then use them too, which a study's version would not do.
    """
    package_directory = WEIGHTS_DIRECTORY.parents[1]
    with tempfile.TemporaryDirectory() as directory:
        copy = Path(shutil.copytree(package_directory, Path(directory, package_directory.name)))
        shutil.copytree(CONFIG_DIRECTORY, copy / "configs", dirs_exist_ok=True)
        shutil.copytree(APP_DIRECTORY.parent, copy / "apps", dirs_exist_ok=True)
        target = copy / WEIGHTS_DIRECTORY.relative_to(package_directory)
        shutil.copytree(weights_directory, target, dirs_exist_ok=True)
        with mock.patch.dict(os.environ, PYTHONPATH=directory):
            yield
