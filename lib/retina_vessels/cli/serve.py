"""`retina-vessels serve`."""

from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from retina_vessels.cli.options import Device
from retina_vessels.utils.process_setup import import_monai_without_extras


def serve(
    studies: Annotated[
        str | None,
        Option(
            help="The study directory, or a DICOMweb address.",
            show_default="studies",
            metavar="DIR",
        ),
    ] = None,
    photographs: Annotated[
        str | None, Option(help="A read-only directory, or a DICOMweb address.", metavar="DIR")
    ] = None,
    host: Annotated[
        str, Option(help="0.0.0.0 serves the network, given users and --certificate.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535)] = 8000,
    certificate: Annotated[
        Path | None, Option(exists=True, dir_okay=False, help="Serve HTTPS with this PEM file.")
    ] = None,
    key: Annotated[
        Path | None,
        Option(exists=True, dir_okay=False, help="Its private key, if in another file."),
    ] = None,
    retrain_every: Annotated[
        int | None,
        Option(min=1, help="Retrain automatically after every N new labels.", metavar="N"),
    ] = None,
    device: Device = "auto",
) -> None:
    """Serve a study to 3D Slicer and other MONAI Label clients."""
    if key and not certificate:
        raise BadParameter("--key needs --certificate")
    import_monai_without_extras()
    from retina_vessels.server.launcher import serve_study
    from retina_vessels.utils.device import choose_device

    choose_device(device)
    serve_study(
        studies,
        photographs,
        host=host,
        port=port,
        device=device,
        retrain_every=retrain_every or 0,
        certificate=certificate,
        key=key,
    )
