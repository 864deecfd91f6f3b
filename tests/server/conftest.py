import numpy as np
import pytest
from monailabel.client import MONAILabelClient

from dicom_files import save_dicom
from helpers import make_exif, make_fundus, save_image, save_volume
from servers import PLATFORM_COMMAND, run_server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """`monailabel start_server`, on a study in which every photograph shows the same eye."""
    root = tmp_path_factory.mktemp("served") / "my study"
    save_image(root / "plain.png", make_fundus())
    save_image(root / "visit 1/Zoë 300.dpi.JPG", make_fundus(), quality=95, dpi=(300, 300))
    save_image(root / "turned.jpg", np.rot90(make_fundus()), quality=95, exif=make_exif(6))
    save_image(root / "scan.tif", make_fundus(), dpi=(150, 150))
    save_image(root / "web.webp", make_fundus(), quality=98)
    save_dicom(root / "1.2.840.7", make_fundus())
    save_volume(root / "volume.nii.gz", make_fundus(), spacing=(0.2, 0.3, 2), origin=(5, -7, 1))
    save_image(root / "blank.png", make_fundus() * 0)
    (root / "cut.jpg").write_bytes((root / "turned.jpg").read_bytes()[:9000])
    save_image(root.parent / "private.png", make_fundus())
    with run_server(root, "--host", "127.0.0.1", command=PLATFORM_COMMAND) as running_server:
        yield running_server


@pytest.fixture
def client(server, tmp_path):
    return MONAILabelClient(server.url, str(tmp_path), client_id="grader")
