import copy
import csv
import subprocess
import sys
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch

from helpers import (
    compute_f1,
    detect_dark_lines,
    flatten_parameters,
    make_block_mask,
    make_dataset,
    make_fundus,
    make_tiny_config,
    save_image,
)
from retina_vessels import Segmenter
from retina_vessels.config import LossConfig, ModelConfig, load_config
from retina_vessels.data.augmented_dataset import AugmentedImageDataset
from retina_vessels.data.datasets import find_samples
from retina_vessels.data.patch_sampler import PatchSampler
from retina_vessels.data.splits import split_validation
from retina_vessels.errors import ConfigError, DataError
from retina_vessels.evaluation.evaluator import exclude_training_images
from retina_vessels.models.registry import get_config_path
from retina_vessels.training import trainer as trainer_module
from retina_vessels.training.losses import compute_loss
from retina_vessels.training.muon import Muon
from retina_vessels.training.trainer import Trainer
from retina_vessels.utils.device import has_fast_bfloat16
from servers import find_free_port

CPU = torch.device("cpu")


def sample_batches(samples, config, steps, worker_count=0):
    dataset = AugmentedImageDataset(samples, config)
    sampler = PatchSampler(dataset, config.training, CPU, steps[0], worker_count)
    return torch.stack([sampler.sample_batch(step, 4, 48) for step in steps])


@pytest.fixture(scope="module")
def splits(tmp_path_factory):
    return split_validation(
        find_samples([make_dataset(tmp_path_factory.mktemp("data"))], "train"), 0.25
    )


@pytest.fixture(scope="module")
def trained_weights(splits, tmp_path_factory):
    config = make_tiny_config(steps=150, learning_rate=0.02, loss={"dice": 0.5, "centre_line": 0.1})
    return Trainer(config, *splits, tmp_path_factory.mktemp("run")).run()


def test_training_learns_and_writes_history(trained_weights):
    assert (
        compute_f1(
            Segmenter.load(trained_weights)(make_fundus(5)).mask, detect_dark_lines(make_fundus(5))
        )
        > 0.65
    )
    rows = list(csv.DictReader((trained_weights.parent / "history.csv").open(encoding="utf-8-sig")))
    assert [row["step"] for row in rows] == ["50", "100", "150"]
    assert (trained_weights.parent / "curves.png").stat().st_size > 5000


def test_evaluation_excludes_training_images(trained_weights, splits):
    with pytest.raises(DataError, match="trained or validated"):
        exclude_training_images(Segmenter.load(trained_weights), splits[0] + splits[1])


@pytest.mark.parametrize(
    "final_stage", [None, {"budget_fraction": 0.75, "batch_size": 2, "patch_size": 48}]
)
def test_resumed_run_equals_uninterrupted_run(splits, tmp_path, final_stage):
    config = make_tiny_config(
        ema_decay=0.9,
        augmentation={"rotate": True, "degradation_prob": 0.5},
        final_stage=final_stage,
    )

    def interrupt(trainer):
        if trainer.progress.step == 7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Trainer(config, *splits, tmp_path / "broken").run(interrupt)
    resumed = Trainer(config, *splits, tmp_path / "broken")
    assert resumed.progress.step == 4
    resumed.run()
    uninterrupted = Trainer(config, *splits, tmp_path / "uninterrupted")
    uninterrupted.run()
    torch.testing.assert_close(
        resumed.ema_network.state_dict(), uninterrupted.ema_network.state_dict(), rtol=0, atol=0
    )

    with pytest.raises(ConfigError, match="another config"):
        Trainer(make_tiny_config(seed=1), *splits, tmp_path / "broken")


def test_final_stage_changes_patches_and_freezes_batch_norm(splits, tmp_path):
    config = make_tiny_config(
        steps=4,
        patch_size=32,
        final_stage={"budget_fraction": 0.5, "batch_size": 1, "patch_size": 64},
    )
    trainer, shapes, means = Trainer(config, *splits, tmp_path, device="cpu"), [], []
    norm = trainer.network.encoders[0][0][1]
    norm.register_forward_hook(lambda _, inputs, __: shapes.append(inputs[0].shape))
    trainer.fit(lambda _: means.append(norm.running_mean.tolist()))
    assert shapes[0] == shapes[1] != shapes[2] == shapes[3]
    assert (shapes[3][0], shapes[3][-1]) == (1, 2 * shapes[0][-1])
    assert means[0] != means[1] == means[2] == means[3]

    with pytest.raises(ConfigError, match="multiple of"):
        Trainer(
            config.with_changes({"training": {"final_stage": {"patch_size": 65}}}),
            *splits,
            tmp_path / "odd",
        )


def test_seed_changes_batches(splits):
    first, second = (sample_batches(splits[0], make_tiny_config(seed=n), [0]) for n in (0, 1))
    assert not torch.equal(first, second)


def test_workers_do_not_change_batches(splits):
    config = make_tiny_config(augmentation={"rotate": True, "degradation_prob": 1})
    serial, parallel = (sample_batches(splits[0], config, range(3, 12), n) for n in (0, 2))
    assert torch.equal(serial, parallel)


def test_muon_matches_pytorch():
    torch.manual_seed(0)
    shapes = [(8, 16, 3, 3), (8, 16, 3, 3), (32, 8, 1, 1)]
    starts = [torch.randn(shape).to(memory_format=torch.channels_last) for shape in shapes]
    kernels = [torch.nn.Parameter(start.clone()) for start in starts]
    matrices = [torch.nn.Parameter(start.flatten(1).clone()) for start in starts]
    optimizer = Muon(kernels, 0.1, 0.3)
    reference = torch.optim.Muon(matrices, 0.1, 0.3, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        for kernel, matrix in zip(kernels, matrices, strict=True):
            kernel.grad = torch.randn_like(kernel)
            matrix.grad = kernel.grad.flatten(1).clone()
        optimizer.step()
        reference.step()
    for kernel, matrix, start in zip(kernels, matrices, starts, strict=True):
        assert (kernel.flatten(1) - matrix).norm() < 0.02 * (kernel - start).norm()


def test_two_ranks_match_one_process(tmp_path):
    data, config = make_dataset(tmp_path / "data", test=0), tmp_path / "tiny.yaml"
    loss = {"dice": 0.5, "centre_line": 0.2}
    settings = make_tiny_config(
        steps=4, epochs=2, optimizer="sgd", learning_rate=0.2, loss=loss, freeze_batch_norm=True
    )
    config.write_text(settings.model_dump_json())
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    address = ["--master-addr=127.0.0.1", f"--master-port={find_free_port()}"]
    train = ["-m", "retina_vessels", "train", config, "--data", data, "--device", "cpu"]
    subprocess.run(
        [*torchrun, *address, *train, "--out", tmp_path / "two"], check=True, timeout=200
    )
    one = Trainer(
        settings,
        *split_validation(find_samples([data], "train"), 0.15),
        tmp_path / "one",
        device="cpu",
    )
    start = flatten_parameters(one.network).detach()
    one.run()
    stored = safetensors.torch.load_file(tmp_path / "two/checkpoint.safetensors")
    two = copy.deepcopy(one.network)
    two.load_state_dict({key: stored[f"networks/live.{key}"] for key in two.state_dict()})
    first, second = (flatten_parameters(net) for net in (one.network, two))
    # bfloat16 rounds each process's share of a gradient by itself.
    tolerance = 0.1 if has_fast_bfloat16(CPU) else 0.01
    assert (first - second).norm() < tolerance * (first - start).norm()


def test_time_budget_ends_run(splits, tmp_path, monkeypatch):
    # A clock on which each step takes one second.
    monkeypatch.setattr(trainer_module, "time", SimpleNamespace(perf_counter=count().__next__))
    trainer = Trainer(make_tiny_config(steps=None, minutes=0.09, epochs=1), *splits, tmp_path)
    assert trainer.run().is_file()
    assert (trainer.progress.step, trainer.progress.seconds) == (6, 6)


def test_start_from_copies_weights(trained_weights, splits, tmp_path):
    trainer = Trainer(
        make_tiny_config(steps=1, learning_rate=1e-6),
        *splits,
        tmp_path / "a",
        start_from=trained_weights,
    )
    trainer.run()
    assert trainer.progress.best_epoch.validation_f1 > 0.6
    with pytest.raises(ConfigError, match="expected the same network"):
        Trainer(make_tiny_config(), *splits, tmp_path / "b", start_from="dau2net")


def test_teachers_replace_annotation_at_full_weight(trained_weights, splits, tmp_path):
    wrong_label = save_image(tmp_path / "wrong_label.png", make_block_mask(0))
    mislabelled = [replace(sample, label=wrong_label) for sample in splits[0]]
    distillation = {"teacher": f"{trained_weights}+{trained_weights}", "distillation_weight": 1}
    trainer = Trainer(
        make_tiny_config(steps=90, learning_rate=0.02, **distillation),
        mislabelled,
        splits[1],
        tmp_path,
    )
    trainer.run()
    assert trainer.progress.best_epoch.validation_f1 > 0.6


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("lea_paper", {"network": {"widths": [4, 4, 4, 4]}}),
        ("dau2net_paper", {"network": {"widths": [[4, 4]] * 11}, "training": {"patch_size": 160}}),
    ],
)
def test_paper_recipes_run(splits, tmp_path, name, changes):
    short = {"training": {"steps": 2, "epochs": 1}, "preprocessing": {"diameter": 128}}
    config = (
        load_config(get_config_path(f"recipes/{name}")).with_changes(changes).with_changes(short)
    )
    weights = Trainer(config, *splits, tmp_path).run()
    probability = Segmenter.load(weights)(make_fundus(), force=True).probability
    assert probability.shape == make_fundus().shape[:2]
    assert 0 < probability.max() <= 1


def test_loss_ignores_pixels_without_weight():
    logits = torch.randn(2, 1, 2, 8, 8, requires_grad=True)
    targets, weights = torch.ones(2, *logits.shape)
    weights[:, :, 0, :4] = 0
    config = LossConfig(dice=1, centre_line=1)
    compute_loss([logits, logits], targets, weights, targets, config).backward()
    assert torch.equal(logits.grad < 0, weights > 0)
    assert not logits.grad[weights == 0].any()


def test_unreached_taps_are_zeroed(splits, tmp_path):
    config = make_tiny_config(steps=2, epochs=1, patch_size=64).model_dump()
    config["network"] = {"architecture": "dau2net", "widths": [[4, 4]] * 11}
    trainer = Trainer(ModelConfig.model_validate(config), *splits, tmp_path)
    trainer.run()
    taps = trainer.ema_network.encoders[5].bottom[0].weight.any(0).any(0)
    assert taps.tolist() == [[False] * 3, [False, True, False], [False] * 3]
