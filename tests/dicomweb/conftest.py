"""A real Orthanc on loopback, with a config and a database of its own."""

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import pydicom
import pytest
import requests
from pydicom.uid import generate_uid

from dicom_files import save_dicom
from retina_vessels.studies.location import PASSWORD, USERNAME
from servers import find_free_port, wait_until

PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
CREDENTIALS = "study", "archive-password"


class Orthanc:
    def __init__(self, program, directory):
        self.program, self.directory, self.port = program, directory, find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.address = f"{self.url}/dicom-web"
        config = {
            "HttpPort": self.port,
            "RemoteAccessAllowed": False,
            "DicomServerEnabled": False,
            "AuthenticationEnabled": True,
            "RegisteredUsers": dict([CREDENTIALS]),
            "StorageDirectory": str(directory / "storage"),
            "IndexDirectory": str(directory / "storage"),
            "SyncStorageArea": False,
            "Plugins": [str(PLUGIN)],
        }
        directory.mkdir()
        (directory / "orthanc.json").write_text(json.dumps(config))

    def start(self):
        command = [
            self.program,
            f"--logfile={self.directory / 'log'}",
            self.directory / "orthanc.json",
        ]
        self.process = subprocess.Popen(command)
        wait_until(self._is_ready)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def add_photograph(self, pixels, *colours, **fields):
        """Store a photograph, and return the id that it gets in a study."""
        uids = {f"{level}InstanceUID": generate_uid() for level in ("Study", "Series")}
        path = save_dicom(self.directory / "new.dcm", pixels, *colours, **uids | fields)
        self.request("POST", "/instances", data=path.read_bytes())
        return f"archive/{pydicom.dcmread(path).SOPInstanceUID}"

    def list_segmentations(self):
        """Return the stored files, through Orthanc's REST API."""
        query = {"Level": "Instance", "Query": {"Modality": "SEG"}}
        found = self.request("POST", "/tools/find", json=query).json()
        return [self.request("GET", f"/instances/{each}/file").content for each in found]

    def request(self, method, path, **options):
        reply = requests.request(method, self.url + path, auth=CREDENTIALS, timeout=30, **options)
        reply.raise_for_status()
        return reply

    def _is_ready(self):
        assert self.process.poll() is None, (self.directory / "log").read_text()
        with contextlib.suppress(requests.ConnectionError):
            return self.request("GET", "/system")
        return None


@pytest.fixture
def orthanc(request, tmp_path, monkeypatch):
    program = shutil.which("Orthanc", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    if not (program and PLUGIN.exists() and shutil.which("dciodvfy")):
        abort_test = pytest.fail if request.config.getoption("pacs") else pytest.skip
        abort_test("this needs: apt-get install orthanc orthanc-dicomweb dicom3tools")
    monkeypatch.setenv(USERNAME, CREDENTIALS[0])
    monkeypatch.setenv(PASSWORD, CREDENTIALS[1])
    archive = Orthanc(program, tmp_path / "orthanc")
    archive.start()
    yield archive
    archive.stop()
