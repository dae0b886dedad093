"""From an encoder's name to a timm module with its weights in place."""

import difflib
import sys
from pathlib import Path
from typing import Any

import safetensors.torch
import timm
import torch
from timm.layers import SwiGLUPacked
from timm.models import VisionTransformer, clean_state_dict
from torch import Tensor, nn

from clear_hpv_assets.errors import UserError, listing
from clear_hpv_assets.features.catalog import CATALOG
from clear_hpv_assets.features.hub import Repository
from clear_hpv_assets.features.settings import Network
from clear_hpv_assets.features.torch_files import load_tensors

_LAYERS = {"SwiGLUPacked": SwiGLUPacked, "SiLU": nn.SiLU}


def look_up(name: str) -> tuple[Network, Repository | None]:
    """How the named encoder is built, and where on Hugging Face its weights lie, if they do."""
    if name in CATALOG:
        return CATALOG[name].network, Repository(CATALOG[name].hub_id)
    architecture, _, tag = name.partition(".")
    if not (timm.is_model(name) and (not tag or name in timm.list_models(include_tags=True))):
        raise UserError(_unknown(name))
    config = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    full_name = f"{architecture}.{config.tag}" if config.tag else architecture
    if full_name in CATALOG:
        return look_up(full_name)
    channels, height, width = config.input_size
    if channels != 3 or height != width:
        raise UserError(
            f"The encoder {name} takes {channels} x {height} x {width} images, where tiles are "
            "square and RGB. Choose another one."
        )
    network = Network(
        architecture=full_name,
        resize_px=height,
        input_px=height,
        interpolation="bicubic" if config.interpolation == "bicubic" else "bilinear",
        mean=config.mean,
        std=config.std,
    )
    if not config.hf_hub_id:
        return network, None
    if not (file := config.hf_hub_filename):
        return network, Repository(config.hf_hub_id)
    safe_file = file.replace("pytorch_model", "model").replace(".bin", ".safetensors")
    return network, Repository(config.hf_hub_id, (safe_file, file))


def build(network: Network, device: str) -> Any:
    """The module without a classifier, with random weights; on "meta", at once and with none."""
    arguments: dict[str, Any] = {
        key: _LAYERS[str(value)] if key.endswith("_layer") else value
        for key, value in network.arguments.items()
    }
    with torch.device(device):
        module = timm.create_model(network.architecture, num_classes=0, **arguments)
    return module.eval().requires_grad_(False)


def build_with_weights(network: Network, path: Path, published_for_timm: bool) -> nn.Module:
    """The float32 module on the CPU, every weight of it taken from the file."""
    module = build(network, "meta")
    # Drawing a large transformer's random weights takes longer than loading the real ones.
    # Other networks compute tables while they are built, which no file holds.
    if type(module) is not VisionTransformer or list(module.buffers()):
        module = build(network, "cpu")
    module.load_state_dict(read_weights(path, module, published_for_timm), assign=True)
    return module.float()


def read_weights(path: Path, module: Any, published_for_timm: bool = False) -> dict[str, Tensor]:
    """The file's tensors, less any classifier. They must fit the module exactly."""
    weights = _read_state_dict(path)
    convert = getattr(sys.modules[type(module).__module__], "checkpoint_filter_fn", None)
    if published_for_timm and convert:
        # Never for a user's file: timm would quietly resample another model's weights to fit.
        weights = convert(weights, module)

    heads = module.pretrained_cfg.get("classifier") or ()
    prefixes = tuple(f"{head}." for head in ([heads] if isinstance(heads, str) else heads))
    wanted = module.state_dict()
    # Counters of training steps change no output, and older files lack them.
    weights |= {key: torch.tensor(0) for key in wanted if key.endswith("num_batches_tracked")}
    misfits = {
        "missing": [key for key in wanted if key not in weights],
        "of another shape": [
            key for key in wanted if key in weights and weights[key].shape != wanted[key].shape
        ],
        "left over": [key for key in weights if key not in wanted and not key.startswith(prefixes)],
    }
    if any(misfits.values()):
        found = "; ".join(f"{kind}: {listing(keys, 3)}" for kind, keys in misfits.items() if keys)
        raise UserError(
            f"The weights in {path} do not fit {module.pretrained_cfg['architecture']} ({found}). "
            "Set `encoder.name` to the model that they belong to."
        )
    return {key: weights[key] for key in wanted}


def _read_state_dict(path: Path) -> dict[str, Tensor]:
    read = safetensors.torch.load_file if path.suffix == ".safetensors" else load_tensors
    try:
        content = read(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise UserError(_unreadable(path)) from error
    for wrapper in ("state_dict", "model"):
        if isinstance(content, dict) and wrapper in content:
            content = content[wrapper]
    if not (isinstance(content, dict) and all(map(torch.is_tensor, content.values()))):
        raise UserError(_unreadable(path))
    return clean_state_dict(content)


def _unreadable(path: Path) -> str:
    return (
        f"{path} holds no readable weights. Give a whole .safetensors file, or a state dict of "
        "plain tensors from `torch.save`; pickled objects are never loaded."
    )


def _unknown(name: str) -> str:
    known = {known: known for known in (*timm.list_pretrained(), *CATALOG)}
    known |= {entry.hub_id.lower(): entry.name for entry in CATALOG.values()}
    nearest = difflib.get_close_matches(name.lower().rpartition(":")[2], known, n=1)
    guess = f" Did you mean {known[nearest[0]]!r}?" if nearest else ""
    return f"There is no encoder {name!r}.{guess} `clear-hpv encoders` lists them."
