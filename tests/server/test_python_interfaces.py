"""The adapter and the task, as MONAI Label's own Python code calls them."""

import zipfile
from pathlib import Path

import numpy as np
from monailabel.interfaces.datastore import DefaultLabelTag
from PIL import Image

from helpers import make_block_mask, make_fundus, save_image
from retina_vessels.io import read_mask
from retina_vessels.pipelines.annotation import Annotator
from retina_vessels.server.monailabel.datastore import StudyDatastore
from retina_vessels.server.monailabel.infer_tasks import SegmentationTask
from retina_vessels.studies import Study


def test_datastore_implements_upstream_interface(tmp_path, photo_file):
    store, final = StudyDatastore(Study(tmp_path / "study")), DefaultLabelTag.FINAL
    store.set_name("cohort")
    store.set_description("baseline")
    assert store.add_image("", str(photo_file), {"site": 2}) == "photo"
    assert store.get_unlabeled_images() == ["photo"]
    assert np.array_equal(Image.open(store.get_image("photo")), make_fundus())

    label = save_image(tmp_path / "label.png", make_block_mask(1))
    store.save_label("photo", str(label), final, {})
    store.update_label_info("photo", final, {"checked": True})
    assert (
        store.get_labeled_images()
        == store.list_images()
        == [store.get_label_by_image_id("photo", final)]
    )
    assert store.datalist() == [
        {"image": store.get_image_uri("photo"), "label": store.get_label_uri("photo", final)}
    ]
    assert store.get_label("photo", final).read() == label.read_bytes()
    assert (
        store.get_label_info("photo", final)["checked"],
        store.get_image_info("photo")["site"],
    ) == (True, 2)
    archive = Path(store.get_dataset_archive(None))
    assert "masks/labels.csv" in zipfile.ZipFile(archive).namelist()
    archive.unlink()

    store.remove_label("photo", final)
    reopened = StudyDatastore(Study(tmp_path / "study"))
    assert (reopened.name(), reopened.description(), reopened.status()["completed"]) == (
        "cohort",
        "baseline",
        0,
    )


def test_segmentation_task_implements_upstream_interface(tmp_path, photo_file, clean_mask):
    annotator = Annotator(Study(tmp_path / "study"), "cpu")
    path, _ = SegmentationTask("lea_unet_fast", annotator)({"image": str(photo_file)})
    assert np.array_equal(read_mask(Path(path)), clean_mask)
    Path(path).unlink()
