"""MONAI Label's command line, with a default for `--studies`."""

import argparse
from collections.abc import Callable
from pathlib import Path

from monailabel.main import Main

from retina_vessels.errors import StudyError
from retina_vessels.studies.location import parse_archive_url


class MonaiLabelCommand(Main):
    """Calls `prepare_default_study` for the directory if `start_server` has no `--studies`."""

    def __init__(self, prepare_default_study: Callable[[], Path]) -> None:
        super().__init__()
        self._prepare_default_study = prepare_default_study

    def start_server_validate_args(self, args: argparse.Namespace) -> None:
        """Refuse an archive URL with a password, before MONAI Label logs the arguments."""
        args.studies = args.studies or str(self._prepare_default_study())
        try:
            parse_archive_url(args.studies)
            parse_archive_url(dict(args.conf or ()).get("photographs"))
        except StudyError as error:
            raise SystemExit(f"error: {error}") from None
        super().start_server_validate_args(args)
