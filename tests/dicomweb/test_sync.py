import io
import subprocess
from types import SimpleNamespace

import highdicom
import numpy as np
import pydicom
import pytest

from dicom_files import PATIENT_ID, PATIENT_NAME
from helpers import has_label, make_block_mask, make_fundus, run_cli, save_image
from retina_vessels.dicomweb import ArchiveSync, client, listing, sync
from retina_vessels.errors import ArchiveError
from retina_vessels.studies import Study
from retina_vessels.studies.location import PASSWORD, resolve_study_root
from servers import PLATFORM_COMMAND, run_server, wait_until

# The attributes that a camera sets. Other test files have only those that an anonymiser leaves.
CAMERA_ATTRIBUTES = {
    "SpecificCharacterSet": "ISO_IR 100",
    "PatientName": "Müller^Test",
    "StudyDate": "20260304",
    "StudyTime": "101500",
    "StudyID": "1",
    "TimezoneOffsetFromUTC": "-0330",
    "ImageLaterality": "L",
    "NumberOfFrames": 1,
    "PixelSpacing": [0.0065, 0.0065],
    "FrameOfReferenceUID": "1.2.3",
    "LossyImageCompression": "01",
    "stream": {"format": "JPEG", "quality": 95},
}


def fetch_study(directory, address):
    study = Study(directory, address)
    list(ArchiveSync(study).fetch_new())
    return study


def submit_label(study, image, mask, user_name="Zoë"):
    study.labels.save(
        image,
        save_image(study.directory.internal_directory / "label.png", mask),
        user_name=user_name,
    )


def test_server_sends_label_after_outage_and_restart(orthanc):
    image = orthanc.add_photograph(make_fundus(), "YBR_FULL_422", **CAMERA_ATTRIBUTES)
    orthanc.add_photograph(make_fundus(1)[..., 1], "MONOCHROME2", Modality="CT")
    with run_server(orthanc.address, "--host", "127.0.0.1", command=PLATFORM_COMMAND) as server:
        assert list(server.list_images()) == [image]
        assert server.request("POST", "/infer/lea_unet_fast", image=image).ok
        assert server.submit(image, make_block_mask(1), user_name="unknown").ok
        wait_until(orthanc.list_segmentations)
        orthanc.stop()
        reply = server.submit(image, make_block_mask(2)).json()
        assert reply["archived"] is False
        assert "safe on the server" in reply["warning"]
        state = wait_until(
            lambda: (s := server.request("GET", "/info/").json()["archive"])["problem"] and s
        )
        assert (state["unsent"], "does not answer" in state["problem"]) == (1, True)
        for secret in (PATIENT_ID, "Müller", "archive-password"):
            assert secret not in server.log.read_text()
    assert (
        "1 of the labels have not reached" in run_cli("status", "--studies", orthanc.address).stdout
    )

    with run_server(orthanc.address) as server:
        assert server.request("GET", "/datastore/label", label=image).ok
        orthanc.start()
        wait_until(lambda: not server.request("GET", "/info/").json()["archive"]["unsent"])
    stored = [pydicom.dcmread(io.BytesIO(content)) for content in orthanc.list_segmentations()]
    first, second = sorted(stored, key=lambda dataset: dataset.SeriesNumber)
    assert np.array_equal(first.pixel_array, make_block_mask(1))
    assert np.array_equal(second.pixel_array, make_block_mask(2))
    assert first.SegmentSequence[0].SegmentAlgorithmType == "SEMIAUTOMATIC"
    assert first.PatientName == "Müller^Test"
    assert resolve_study_root(orthanc.address).is_dir()


@pytest.mark.parametrize("fields", [CAMERA_ATTRIBUTES, {}], ids=["camera", "anonymised"])
def test_segmentation_is_valid_and_round_trips(orthanc, tmp_path, fields):
    # No row ends on a byte's boundary.
    pixels, mask = make_fundus()[:499, :597], make_block_mask(3)[:499, :597]
    image = orthanc.add_photograph(pixels, "YBR_FULL_422" if fields else "RGB", **fields)
    study = fetch_study(tmp_path / "first", orthanc.address)
    if fields:
        study.labels.record_opened(
            image, study.load_image(study.get_record(image)), "Zoë", b"x", "model"
        )
    submit_label(study, image, mask)
    assert list(ArchiveSync(study).send_pending()) == [image]

    (content,) = orthanc.list_segmentations()
    (tmp_path / "seg.dcm").write_bytes(content)
    report = subprocess.run(["dciodvfy", tmp_path / "seg.dcm"], capture_output=True).stderr
    assert b"Segmentation" in report
    assert b"Error" not in report, report.decode()
    read = highdicom.seg.segread(tmp_path / "seg.dcm")
    source = image.removeprefix("archive/")
    assert np.array_equal(read.get_pixels_by_source_instance([source])[0, ..., 0], mask)

    new_study = fetch_study(tmp_path / "second", orthanc.address)
    record, version = new_study.labels.current(image)
    assert np.array_equal(new_study.labels.mask(record, version), mask)
    assert (version.user_name, version.created_at) == (
        "Zoë",
        study.labels.current(image)[1].created_at,
    )
    assert not new_study.list_unsent()


def test_fetch_never_overrides_study_and_send_is_idempotent(orthanc, tmp_path):
    image = orthanc.add_photograph(make_fundus())
    local, remote = (fetch_study(tmp_path / name, orthanc.address) for name in ("local", "remote"))
    submit_label(remote, image, make_block_mask(1))
    submit_label(local, image, make_block_mask(2))
    for study in (remote, local, remote):
        list(ArchiveSync(study).send_pending())
        list(ArchiveSync(study).fetch_new())
    assert has_label(local, image, 2)
    assert has_label(remote, image, 1)
    assert has_label(fetch_study(tmp_path / "new", orthanc.address), image, 2)
    remote.labels.delete(image, "final", user_name="lead")
    list(ArchiveSync(remote).fetch_new())
    assert not remote.get_record(image).labels

    # As if the receipt had been lost.
    local.labels.mark_archived(image, 1, None)
    assert list(ArchiveSync(local).send_pending()) == [image]
    assert len(orthanc.list_segmentations()) == 2


def test_fetch_ignores_foreign_segmentation(orthanc, tmp_path):
    image = orthanc.add_photograph(make_fundus())
    study = fetch_study(tmp_path / "first", orthanc.address)
    submit_label(study, image, make_block_mask(1))
    list(ArchiveSync(study).send_pending())
    dataset, content = pydicom.dcmread(io.BytesIO(orthanc.list_segmentations()[0])), io.BytesIO()
    dataset.SOPInstanceUID, dataset.Manufacturer = "1.2.3", "Another"
    dataset.ContentTime = dataset.ContentTime[:6] + ".999999"
    dataset.PixelData = bytes(len(dataset.PixelData))
    dataset.save_as(content)
    orthanc.request("POST", "/instances", data=content.getvalue())
    new_study = fetch_study(tmp_path / "second", orthanc.address)
    assert [v.archived for v in new_study.get_record(image).versions] == [
        study.get_record(image).versions[0].archived
    ]


def test_send_copies_nonconforming_header_without_logging_it(orthanc, tmp_path):
    attributes = {"PatientName": "Plain Name", "PatientSex": "U", "PatientBirthDate": "00000000"}
    image = orthanc.add_photograph(make_fundus(), **attributes)
    submit_label(fetch_study(tmp_path / "study", orthanc.address), image, make_block_mask(1))
    result = run_cli("sync", "--studies", tmp_path / "study")
    assert (result.returncode, result.stderr) == (0, "")
    stored = pydicom.dcmread(io.BytesIO(orthanc.list_segmentations()[0]))
    assert {keyword: stored.get(keyword) for keyword in attributes} == attributes


def test_fetch_pages_filters_and_skips_invalid_object(orthanc, tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "PAGE_SIZE", 3)
    small = make_fundus()[::5, ::5]
    images = [orthanc.add_photograph(small, StudyDate=f"2026010{day}") for day in range(1, 8)]
    series = orthanc.add_photograph(np.vstack([small] * 2), Rows=len(small), NumberOfFrames=2)
    archive = ArchiveSync(Study(tmp_path / "all", orthanc.address))
    assert len(list(archive.fetch_new())) == 7
    assert [row.id for row in archive.study.rows()] == sorted(images)
    assert "2 frames" in archive.errors[f"{series}.dcm"]
    assert not list(archive.fetch_new())
    filtered = fetch_study(tmp_path / "filtered", f"{orthanc.address}/?StudyDate=20260102-20260105")
    assert [row.id for row in filtered.rows()] == sorted(images[1:5])
    assert len(fetch_study(tmp_path / "filtered", orthanc.address).rows()) == 4


def test_fetch_error_names_cause(orthanc, tmp_path, monkeypatch):
    orthanc.add_photograph(make_fundus())
    with pytest.raises(ArchiveError, match="status 404"):
        fetch_study(tmp_path / "study", f"{orthanc.url}/mistyped")
    monkeypatch.setattr(sync.shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
    with pytest.raises(ArchiveError, match="nearly full"):
        fetch_study(tmp_path / "study", orthanc.address)
    result = run_cli("sync", "--studies", tmp_path / "study")
    assert "0 labels sent, 1 photographs fetched" in result.stdout
    assert PATIENT_NAME not in result.stderr
    monkeypatch.setenv(PASSWORD, "wrong")
    with pytest.raises(ArchiveError, match="refuses the login"):
        fetch_study(tmp_path / "study", orthanc.address)


def test_url_with_password_is_rejected_without_echo():
    result = run_cli("status", "--studies", "https://study:secret@127.0.0.1:1/dicom-web")
    assert (result.returncode, PASSWORD in result.stderr) == (1, True)
    assert "secret" not in result.stdout + result.stderr


def test_send_ignores_malformed_private_element(orthanc, tmp_path):
    image = orthanc.add_photograph(make_fundus())
    study = fetch_study(tmp_path / "study", orthanc.address)
    path = study.directory.locate(study.get_record(image).path)
    patient_name, short_ul = b"\x10\0\x10\0PN", b"\x09\0\x01\x10UL\x02\0ab"
    path.write_bytes(path.read_bytes().replace(patient_name, short_ul + patient_name, 1))
    submit_label(study, image, make_block_mask(1))
    assert len(study.list_unsent()) == 1
    assert list(ArchiveSync(study).send_pending()) == [image]
    assert not study.list_unsent()


def test_deleted_label_does_not_return_in_new_study(orthanc, tmp_path):
    image, unsent = (orthanc.add_photograph(make_fundus(variant)) for variant in range(2))
    study = fetch_study(tmp_path / "study", orthanc.address)
    submit_label(study, image, make_block_mask(1))
    list(ArchiveSync(study).send_pending())
    follower = fetch_study(tmp_path / "follower", orthanc.address)
    assert has_label(follower, image, 1)
    # As if the receipt had been lost.
    study.labels.mark_archived(image, 1, None)
    submit_label(study, unsent, make_block_mask(2))
    for image_id in (image, unsent):
        study.labels.delete(image_id, "final", user_name="lead")
    assert list(ArchiveSync(study).send_pending()) == [image]
    assert not study.list_unsent()
    for index, content in enumerate(orthanc.list_segmentations()):
        (path := tmp_path / f"{index}.dcm").write_bytes(content)
        assert b"Error" not in subprocess.run(["dciodvfy", path], capture_output=True).stderr
    for name in ("new", "follower"):
        assert fetch_study(tmp_path / name, orthanc.address).list_labelled_records() == []
    study.labels.restore(image, 1, user_name="lead")
    list(ArchiveSync(study).send_pending())
    assert has_label(fetch_study(tmp_path / "new", orthanc.address), image, 1)


def test_poll_lists_only_changes_and_finds_backdated_arrival(orthanc, tmp_path, monkeypatch):
    small = make_fundus()[::10, ::10]
    images = [orthanc.add_photograph(small, StudyDate="20260101") for _ in range(60)]
    archive = ArchiveSync(Study(tmp_path / "study", orthanc.address))
    assert len(list(archive.fetch_new())) == len(images)
    results, search_page = [], client.ArchiveClient.search_page

    def record_results(*arguments):
        results.extend((page := search_page(*arguments)).instances)
        return page

    monkeypatch.setattr(client.ArchiveClient, "search_page", record_results)
    assert (list(archive.fetch_new()), len(results)) == ([], 1)
    late = orthanc.add_photograph(small, StudyDate="19990101")
    assert list(archive.fetch_new()) == [f"{late}.dcm"]
    assert len(results) < 25
    other = fetch_study(tmp_path / "other", orthanc.address)
    submit_label(other, images[0], make_block_mask(1, small.shape[:2]))
    list(ArchiveSync(other).send_pending())
    list(archive.fetch_new())
    assert [record.id for record in archive.study.list_labelled_records()] == images[:1]
