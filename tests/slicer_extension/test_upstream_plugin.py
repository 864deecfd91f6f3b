"""The upstream MONAI Label plug-in's requests, with files that Slicer's own writers made."""

from pathlib import Path

import numpy as np
import pytest
import SimpleITK
from monailabel.client import MONAILabelClient

from helpers import compute_f1, find_longest_branch, make_block_mask, make_fundus, save_volume
from retina_vessels.errors import ImageError
from retina_vessels.io import read_mask, read_photograph


@pytest.fixture
def slicer(harness):
    return harness.start_slicer()


def create_volume(slicer, array, class_name):
    node = slicer.mrmlScene.AddNewNodeByClass(class_name)
    node.SetIJKToRASDirections(((-1, 0, 0), (0, -1, 0), (0, 0, 1)))
    node.SetSpacing(0.0847, 0.0847, 1)
    slicer.util.updateVolumeFromArray(node, array[None])
    return node


def write_node(slicer, node, path):
    storage = slicer.mrmlScene.AddNode(node.CreateDefaultStorageNode())
    if path.name.endswith(".seg.nrrd"):
        storage.SetCropToMinimumExtent(True)
    storage.SetFileName(str(path))
    assert storage.WriteData(node)
    return path


def write_segmentation(slicer, path, segments, pixels=None):
    volume = create_volume(
        slicer, make_fundus() if pixels is None else pixels, "vtkMRMLVectorVolumeNode"
    )
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    node.SetReferenceImageGeometryParameterFromVolumeNode(volume)
    for name, mask in segments.items():
        node.GetSegmentation().AddEmptySegment(name, name)
        node.GetSegmentation().SeparateSegmentLabelmap(name)
        if mask.any():
            slicer.util.updateSegmentBinaryLabelmapFromArray(
                mask.view(np.uint8)[None], node, name, volume
            )
    return write_node(slicer, node, path)


CROPPED_MASK = make_block_mask(1) & np.pad(np.ones((300, 350), bool), ((120, 80), (200, 50)))


@pytest.mark.parametrize(
    ("segments", "expected"),
    [
        ({"vessel": CROPPED_MASK}, CROPPED_MASK),
        ({"Segment_1": CROPPED_MASK}, CROPPED_MASK),
        ({"vessel": CROPPED_MASK & False}, CROPPED_MASK & False),
        (
            {
                "disc": make_block_mask(2),
                "Vessels": CROPPED_MASK,
                "background_scribbles": make_block_mask(3),
            },
            CROPPED_MASK,
        ),
    ],
    ids=["cropped", "unnamed", "empty", "layered"],
)
def test_read_mask_reads_slicer_segmentation(slicer, tmp_path, photo_file, segments, expected):
    path = write_segmentation(slicer, tmp_path / "a.seg.nrrd", segments)
    assert np.array_equal(read_mask(path, like=read_photograph(photo_file)), expected)


def test_read_mask_rejects_wrong_size_or_missing_vessel_segment(slicer, tmp_path, photo_file):
    photograph = read_photograph(photo_file)
    path = write_segmentation(
        slicer, tmp_path / "a.seg.nrrd", {"vessel": CROPPED_MASK[:450]}, make_fundus()[:450]
    )
    with pytest.raises(ImageError, match=r"600×450 .* 600×500"):
        read_mask(path, like=photograph)
    path = write_segmentation(
        slicer, tmp_path / "b.seg.nrrd", {"disc": CROPPED_MASK, "cup": make_block_mask(2)}
    )
    with pytest.raises(ImageError, match="segment named 'vessel'"):
        read_mask(path, like=photograph)


def test_server_supports_upstream_plugin_session(slicer, server, tmp_path, clean_mask):
    client = MONAILabelClient(server.url, str(tmp_path), client_id="user-xyz")
    assert not client.auth_enabled()
    info = client.info()
    assert info["datastore"]["total"] == 3
    assert (info["models"]["trace"]["type"], info["models"]["trace"]["dimension"]) == (
        "deepgrow",
        2,
    )
    assert not client.train_status(check_if_running=True)

    sample = client.next_sample("first", {})
    assert Path(sample["path"]).is_file()
    assert "original" not in client.datastore()["objects"][sample["id"]]["labels"]
    model = next(
        name for name, task in info["models"].items() if info["labels"][0] in task["labels"]
    )

    def infer_mask(model, image, params):
        return (
            SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(client.infer(model, image, params)[0]))[
                0
            ]
            > 0
        )

    mask = infer_mask(model, sample["id"], info["models"][model]["config"])
    start, middle, end = find_longest_branch(mask)
    clicks = {"label": "vessel", "background": [], "slice": 0}
    assert not infer_mask("trace", sample["id"], clicks | {"foreground": [[*start, 0]]}).any()
    traced = infer_mask("trace", sample["id"], clicks | {"foreground": [[*start, 0], [*end, 0]]})
    assert traced[middle[::-1]]
    assert mask[traced].mean() > 0.8

    label = create_volume(slicer, (mask | traced).view(np.uint8), "vtkMRMLLabelMapVolumeNode")
    params = {"label_info": [{"name": "vessel", "idx": 1}], "model": model}
    for path in (
        write_node(slicer, label, tmp_path / "label.nrrd"),
        save_volume(tmp_path / "label.nii.gz", mask | traced),
        write_segmentation(slicer, tmp_path / "label.seg.nrrd", {"vessel": mask | traced}),
    ):
        client.save_label(sample["id"], str(path), params=params)
        assert Path(client.download_label(sample["id"], "final")).read_bytes() == path.read_bytes()

    photograph = create_volume(slicer, make_fundus(), "vtkMRMLVectorVolumeNode")
    for path in (
        write_node(slicer, photograph, tmp_path / "up.nrrd"),
        save_volume(tmp_path / "up.nii.gz", make_fundus()),
    ):
        client.upload_image(str(path), path.name[3:6])
        assert compute_f1(infer_mask(model, path.name[3:6], {}), clean_mask) == 1
        assert server.request("DELETE", "/datastore/image", id=path.name[3:6]).ok
