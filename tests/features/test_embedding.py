import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openslide
import pytest
import timm
import torch
from PIL import Image
from torchvision.transforms import v2

from clear_hpv_assets.demo.cohorts import write_cohort
from clear_hpv_assets.errors import SlideError
from clear_hpv_assets.features import encoders
from clear_hpv_assets.features.catalog import CATALOG
from clear_hpv_assets.features.embedding import LoadedEncoder, drawn_tiles, embed_slide, load_on_cpu
from clear_hpv_assets.features.networks import build
from clear_hpv_assets.features.settings import EncoderSettings, Network
from clear_hpv_assets.features.tuning import tune
from clear_hpv_assets.hardware import best_device
from tests.features.helpers import cosines, grid

XY = np.random.default_rng(0).permutation(grid(4, 5, 256))
SMALL = Network(architecture="test_resnet", resize_px=64, input_px=64)
DEVICE = torch.device(best_device())


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    folder = tmp_path_factory.mktemp("embedding")
    [slide_id] = write_cohort(folder, 1, seed=0, grid=(4, 5))
    return folder / "slides" / f"{slide_id}.svs"


def embed(loaded, slide, xy=XY):
    return np.concatenate(list(embed_slide(loaded, slide, xy, 256)))


def usual_inputs(slide, xy, network):
    """OpenSlide, Pillow and torchvision, one tile at a time."""
    prepare = v2.Compose(
        [
            v2.Resize(network.resize_px, Image.Resampling[network.interpolation.upper()]),
            v2.CenterCrop(network.input_px),
            v2.ToImage(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(network.mean, network.std),
        ]
    )
    with openslide.OpenSlide(slide) as opened:
        tiles = [opened.read_region(corner, 0, (256, 256)).convert("RGB") for corner in xy.tolist()]
    return torch.stack([prepare(tile) for tile in tiles])


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name.startswith("resnet18") else pytest.mark.slow)
        for name, entry in CATALOG.items()
        if entry.run_with_real_weights
    ],
)
def test_real_weights_give_what_plain_timm_gives(slide, name):
    encoder = encoders.resolve(EncoderSettings(name=name))
    ours = embed(encoders.load(encoder), slide, XY[:9])
    with torch.no_grad():
        plain = timm.create_model(name, pretrained=True, num_classes=0).eval()
        expected = plain(usual_inputs(slide, XY[:9], encoder))
    assert (ours.dtype, ours.shape) == (np.float16, (9, encoder.width))
    assert cosines(ours, expected).min() > 0.999
    np.testing.assert_allclose(
        np.linalg.norm(ours.astype("f4"), axis=1), expected.norm(dim=1), 0.02
    )


@pytest.mark.parametrize("name", ["virchow2", "gigapath"])
def test_the_makers_pooling_and_crop_are_followed(slide, name):
    network = CATALOG[name].network
    narrow = {"depth": 1, "embed_dim": 48, "num_heads": 2, "init_values": 1.0}
    network = network.model_copy(update={"arguments": network.arguments | narrow})
    torch.manual_seed(0)
    module = build(network, "cpu")
    output = module(usual_inputs(slide, XY[:5], network))
    if name == "virchow2":
        output = torch.cat([output[:, 0], output[:, 5:].mean(1)], dim=1)
    ours = embed(LoadedEncoder(network, module, DEVICE), slide, XY[:5])
    np.testing.assert_allclose(ours, output, atol=0.01)


@pytest.fixture
def small():
    torch.manual_seed(0)
    return build(SMALL, "cpu")


def test_threads_share_an_encoder_without_mixing_their_slides(slide, small):
    loaded = LoadedEncoder(SMALL, small, DEVICE)
    orders = [XY, XY[::-1], XY[:1], np.tile(XY, (3, 1))]
    alone = [embed(loaded, slide, xy) for xy in orders]
    with ThreadPoolExecutor(4) as pool:
        together = pool.map(lambda xy: embed(loaded, slide, xy), orders)
        for first, second in zip(alone, together, strict=True):
            np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("bias", [70_000, float("nan")])
def test_what_float16_cannot_hold_is_an_error(slide, small, bias):
    small.layer4[-1].bn2.bias[0] = bias
    with pytest.raises(SlideError, match=rf"{slide.name}.*\({XY[0, 0]}, {XY[0, 1]}\).*float16"):
        embed(LoadedEncoder(SMALL, small, DEVICE), slide)


def test_a_reading_error_reaches_the_caller_and_no_thread_is_left(slide, small, tmp_path):
    loaded = LoadedEncoder(SMALL, small, DEVICE)
    (tmp_path / "a.svs").write_text("no slide")
    with pytest.raises(SlideError, match=r"a\.svs"):
        embed(loaded, tmp_path / "a.svs")
    batches = embed_slide(loaded, slide, XY, 256)
    next(batches)
    batches.close()
    assert not [thread for thread in threading.enumerate() if "read-tiles" in thread.name]


@pytest.mark.parametrize(
    "name",
    ["resnet10t", "resnest14d", "skresnet18", "res2net50_26w_4s", "test_efficientnet", "test_vit"],
)
def test_tuning_changes_no_output(name):
    torch.manual_seed(0)
    plain = timm.create_model(name, num_classes=0).eval().requires_grad_(False)
    for layer in plain.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            for values in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
                values.uniform_(0.3, 0.9)
    x = torch.randn(1, 3, 160, 160)
    tuned = tune(copy.deepcopy(plain), torch.device("cpu"), torch.float32)
    torch.testing.assert_close(tuned(x), plain(x), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    "options",
    [{}, {"qkv_bias": False}, {"reg_tokens": 2}, {"qk_norm": True}, {"global_pool": "avg"}],
)
def test_a_last_block_with_sharp_attention_and_biases_gives_timm_s_output(options):
    torch.manual_seed(0)
    plain = timm.create_model("test_vit", num_classes=0, depth=2, **options).eval()
    for parameter in plain.requires_grad_(False).blocks[-1].parameters():
        parameter.normal_(0, 0.4)
    x = torch.randn(3, 3, 160, 160)
    tuned = tune(copy.deepcopy(plain), torch.device("cpu"), torch.float32)
    torch.testing.assert_close(tuned(x), plain(x), atol=1e-4, rtol=1e-4)


def test_weights_halved_for_a_gpu_run_under_autocast():
    network = CATALOG["uni2-h"].network
    narrow = {"depth": 2, "embed_dim": 48, "num_heads": 2, "init_values": 1.0}
    torch.manual_seed(0)
    plain = build(network.model_copy(update={"arguments": network.arguments | narrow}), "cpu")
    x = torch.randn(2, 3, 224, 224)
    tuned = tune(copy.deepcopy(plain), torch.device("cpu"), torch.bfloat16)
    with torch.autocast("cpu", torch.bfloat16):
        output = tuned(x)
    assert cosines(output, plain(x)).min() > 0.999


def test_bfloat16_serves_only_a_network_that_it_suits(monkeypatch):
    def network(contrast):
        """Takes `contrast` from its features, which leaves rounding a larger part of the rest."""
        torch.manual_seed(0)
        layers = [torch.nn.Conv2d(3, 32, 64), torch.nn.Flatten(), torch.nn.Linear(32, 32, False)]
        layers[0].bias.data += contrast
        layers[2].weight.data -= layers[2].weight.data.mean(dim=1, keepdim=True)
        return torch.nn.Sequential(*layers).requires_grad_(False)

    def embeddings(precision, contrast):
        monkeypatch.setenv("CLEAR_HPV_CPU_PRECISION", precision)
        return load_on_cpu(SMALL, lambda: network(contrast)).embed(drawn_tiles(64))

    rounded, exact = embeddings("bfloat16", 0), embeddings("float32", 0)
    assert not np.array_equal(rounded, exact)
    assert cosines(rounded, exact).min() > 0.9995
    np.testing.assert_array_equal(embeddings("bfloat16", 300), embeddings("float32", 300))
