import pytest
import torch
from torch import nn

from retina_vessels.config import load_config
from retina_vessels.models.registry import get_config_path
from retina_vessels.networks import Dau2Net, LeaUNet, build_network
from retina_vessels.networks.attention import (
    AttentionGate,
    ChannelAttention,
    SkipAttention,
    SpatialAttention,
)
from retina_vessels.networks.fusion import fuse_for_inference


def build_named_network(name):
    torch.manual_seed(0)
    return build_network(load_config(get_config_path(name)))


def count_input_channels(name):
    return len(load_config(get_config_path(name)).preprocessing.channels)


def record_output_shapes(network, layers, size, inputs=1):
    shapes = []
    for layer in layers:
        layer.register_forward_hook(lambda _, __, output: shapes.append(tuple(output.shape[1:])))
    network.eval()(torch.rand(1, inputs, size, size))
    return shapes


def count_parameters(network):
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.mark.parametrize("name", ["lea_unet", "recipes/lea_paper"])
def test_lea_unet_shapes_match_paper(name):
    network = build_named_network(name)
    levels = [(32, 48, 48), (64, 24, 24), (128, 12, 12)]
    layers = [
        *network.encoders,
        *network.enhancement.mixers,
        *(blocks[1] for blocks in network.decoders),
    ]
    shapes = record_output_shapes(network, layers, 48, count_input_channels(name))
    assert shapes == [*levels, (256, 6, 6), *levels, *levels[::-1]]
    kernels = [
        (block[0].kernel_size[0], block[0].dilation[0]) for block in network.enhancement.dilated
    ]
    assert kernels == [(3, 1), (5, 6), (5, 3)]
    assert [decoder[0][0].in_channels for decoder in network.decoders] == [96, 192, 384]


def test_literal_enhancement_has_no_stride_or_padding():
    network = build_named_network("recipes/lea_paper")
    assert [(b[0].stride, b[0].padding) for b in network.enhancement.dilated[1:]] == [
        ((1, 1), (0, 0))
    ] * 2
    assert network.window == 48


def test_dau2net_blocks_match_paper():
    network = build_named_network("dau2net")
    input_count = count_input_channels("dau2net")
    blocks = [*network.encoders, *network.decoders]
    assert [len(block.encoders) + 1 for block in blocks] == [7, 6, 5, 4, 4, 4, 4, 4, 5, 6, 7]
    assert all(len(block.gates) == len(block.encoders) for block in blocks)
    kinds = [SpatialAttention] * 4 + [ChannelAttention] * 3 + [SpatialAttention] * 4
    assert [type(block.cbam) for block in blocks] == kinds
    assert [layer[0].dilation[0] for layer in (*blocks[5].encoders, blocks[5].bottom)] == [
        1,
        2,
        4,
        8,
    ]
    assert [shape[1] for shape in record_output_shapes(network, blocks, 64, input_count)] == [
        64,
        32,
        16,
        8,
        4,
        2,
        4,
        8,
        16,
        32,
        64,
    ]
    assert len(network.compute_supervised_outputs(torch.rand(1, input_count, 64, 64))) == 7


def test_parameter_counts_without_attention_match_u2net():
    for name, millions in (("dau2net", 1.13), ("recipes/dau2net_paper_full", 44.0)):
        plain = load_config(get_config_path(name)).with_changes(
            {"network": {"gates": False, "cbam": False}, "styles": {}, "default_style": None}
        )
        with torch.device("meta"):
            assert count_parameters(build_network(plain)) / 1e6 == pytest.approx(millions, rel=0.01)


@pytest.mark.parametrize("name", ["lea_unet_fast", "lea_unet", "dau2net", "recipes/lea_paper"])
def test_gradients_reach_every_parameter(name):
    network = build_named_network(name)
    height, width = (network.window,) * 2 if network.window else (64, 96)
    outputs = network(torch.randn(4, count_input_channels(name), height, width))
    assert outputs.shape == (4, len(network.get_heads()), height, width)
    outputs.square().mean().backward()
    assert [key for key, value in network.named_parameters() if not value.grad.any()] == []


def test_attention_modules_weight_pixels_or_channels():
    torch.manual_seed(0)
    features, deeper = torch.rand(2, 1, 16, 9, 9) + 0.5
    skip, gate = SkipAttention(16), AttentionGate(16)
    by_pixel = [
        skip(features) / skip.c(features),
        gate(features, deeper) / features,
        SpatialAttention()(features) / features,
    ]
    by_channel = ChannelAttention(16)(features) / features
    for weights, same_over in (*((weights, 1) for weights in by_pixel), (by_channel, (2, 3))):
        assert ((weights > 0) & (weights < 1)).all()
        assert weights.std(same_over).max() < 1e-5 < 1e-3 < weights.std()
    assert not torch.allclose(gate(features, deeper), gate(features, -deeper))


@pytest.mark.parametrize(
    ("full", "ablated", "removed"),
    [
        ("lea_unet", "le_unet", {"attention"}),
        ("lea_unet", "unet", {"attention", "enhancement"}),
        ("dau2net", "u2net_gates", {"cbam"}),
        ("dau2net", "u2net_cbam", {"gates"}),
        ("dau2net", "u2net", {"gates", "cbam"}),
    ],
)
def test_ablation_removes_only_its_part(full, ablated, removed):
    whole, rest = (
        dict(build_named_network(f"ablations/{n}").named_parameters()) for n in (full, ablated)
    )
    assert set(rest) == {name for name in whole if not removed & set(name.split("."))} != set(whole)
    resized = {name for name in rest if rest[name].shape != whole[name].shape}
    # Without the enhancement module, each decoder has one map fewer to read.
    assert resized == {f"decoders.{n}.0.0.weight" for n in range(3) if "enhancement" in removed}


def test_skip_attention_has_no_relu():
    assert not any(isinstance(layer, nn.ReLU) for layer in SkipAttention(8).modules())


@pytest.mark.parametrize("unshuffle", [1, 2, 3])
def test_fusion_preserves_outputs(unshuffle):
    changes = {"network": {"unshuffle": unshuffle, "widths": [3, 5, 4, 6]}}
    torch.manual_seed(0)
    network = (
        build_network(load_config(get_config_path("lea_unet_fast")).with_changes(changes))
        .double()
        .eval()
    )
    inputs = torch.randn(2, 2, 16 * unshuffle, 24 * unshuffle, dtype=torch.double)
    torch.testing.assert_close(
        fuse_for_inference(network)(inputs), network(inputs), rtol=0, atol=1e-12
    )


@pytest.mark.parametrize("network_class", [LeaUNet, Dau2Net])
def test_selected_head_gives_its_slice_of_the_output(network_class):
    network = network_class(in_channels=3, out_channels=2, head_count=3).eval()
    for parameter in network.extra_heads.parameters():
        parameter.data += 0.1 * torch.rand_like(parameter)
    inputs = torch.randn(1, 3, 32, 64)
    outputs = network(inputs).split(2, dim=1)
    assert not torch.allclose(outputs[1], outputs[2])
    for index, expected in enumerate(outputs):
        torch.testing.assert_close(network.select_head(index)(inputs), expected)


@pytest.mark.parametrize("network_class", [LeaUNet, Dau2Net])
def test_unpadded_input_is_rejected(network_class):
    with pytest.raises(ValueError, match=r"got \(65, 64\): pad with DivisiblePad"):
        network_class()(torch.zeros(1, 1, 65, 64))
