import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from helpers import (
    compute_f1,
    make_dataset,
    make_fundus,
    make_labelled_study,
    make_tiny_config,
    run_cli,
)
from retina_vessels import Segmenter
from retina_vessels.data.datasets import find_samples
from retina_vessels.data.splits import split_validation
from retina_vessels.errors import GpuMemoryError
from retina_vessels.models.registry import MODEL_NAMES
from retina_vessels.training.trainer import Trainer


@pytest.fixture(scope="module")
def splits(tmp_path_factory):
    return split_validation(
        find_samples([make_dataset(tmp_path_factory.mktemp("data"))], "train"), 0.25
    )


@contextlib.contextmanager
def limit_free_memory(megabytes):
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + megabytes * 1e6
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_gpu_is_default_and_matches_cpu(name):
    segmenter = Segmenter.load(name)
    assert "cuda" in segmenter.predictors[0].backend.name
    assert (
        compute_f1(
            segmenter(make_fundus()).mask,
            Segmenter.load(name, device="cpu:float32")(make_fundus()).mask,
        )
        > 0.998
    )


def test_concurrent_calls_get_their_own_masks():
    segmenter = Segmenter.load()
    photographs = [make_fundus(variant) for variant in range(12)]
    with ThreadPoolExecutor(12) as threads:
        results = list(threads.map(segmenter, photographs))
    for photograph, result in zip(photographs, results, strict=True):
        assert compute_f1(result.mask, segmenter(photograph).mask) > 0.998


def test_out_of_memory_is_recoverable():
    segmenter = Segmenter.load("lea_unet", scale=2)
    with limit_free_memory(20), pytest.raises(GpuMemoryError, match="too little free memory"):
        segmenter(make_fundus())
    assert segmenter(make_fundus()).mask.any()


def test_run_resumes_and_learns(splits, tmp_path):
    config = make_tiny_config(steps=150, optimizer="muon", learning_rate=0.02, loss={"dice": 0.5})

    def interrupt(trainer):
        if trainer.progress.step == 60:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Trainer(config, *splits, tmp_path).run(interrupt)
    resumed = Trainer(config, *splits, tmp_path)
    assert resumed.progress.step == 50
    resumed.run()
    assert resumed.progress.best_epoch.validation_f1 > 0.65


def test_oversized_batch_is_named(splits, tmp_path):
    trainer = Trainer(make_tiny_config(batch_size=512, patch_size=256), *splits, tmp_path)
    with limit_free_memory(200), pytest.raises(GpuMemoryError, match="batch_size of 512"):
        trainer.fit()


def test_study_is_retrained(tmp_path, bold_labels):
    study = make_labelled_study(tmp_path, bold_labels)
    result = run_cli("retrain", "--studies", tmp_path, "--device", "cuda")
    assert result.returncode == 0, result.stderr
    assert study.models.get_serving_version("lea_unet_fast") == 1
