"""Autoencoders from their authors' checkpoints. Widths and depths are read from the tensors, and no code runs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import get_args

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

from redloop_models.forensics.attribution.autoencoders import Autoencoder, Kind, Layout
from redloop_models.forensics.attribution.windows import GRID

_ON_THE_HUB = {
    "var": ("FoundationVision/var", "vae_ch160v4096z32.pth"),
    "rar": ("fun-research/TiTok", "maskgit-vqgan-imagenet-f16-256.bin"),
    "sd": ("stabilityai/sd-vae-ft-mse", "diffusion_pytorch_model.safetensors"),
}
_WHOLE_GENERATOR = "first_stage_model."  # where a checkpoint of the generator keeps its autoencoder
_NETWORK = re.compile(r"(encoder|decoder|quant_conv|post_quant_conv)\.|quantize\.(embedding|quant_resi|refiners)\.")
_RENAMES = (
    # diffusers
    (r"\.(down|up)_blocks\.", r".\1."),
    (r"\.mid_block\.resnets\.", ".mid."),
    (r"\.mid_block\.attentions\.0\.", ".mid.attn_1."),
    (r"\.resnets\.", ".block."),
    (r"\.(down|up)samplers\.0\.", ".resample."),
    (r"\.conv_shortcut\.", ".nin_shortcut."),
    (r"\.conv_norm_out\.", ".norm_out."),
    (r"\.group_norm\.", ".norm."),
    (r"\.(?:to_)?([qkv])(?:uery|ey|alue)?\.", r".\1."),
    (r"\.(proj_attn|to_out\.0)\.", ".proj_out."),
    # MaskGIT
    (r"\.mid\.0\.", ".mid.block_1."),
    (r"\.mid\.1\.", ".mid.block_2."),
    (r"\.upsample_conv\.", ".resample.conv."),
    # Taming and VAR
    (r"\.(down|up)sample\.", ".resample."),
    (r"\.quant_resi\.qresi_ls\.", ".refiners."),
)


@dataclass(frozen=True)
class AutoencoderSource:
    kind: str  # var, rar, taming or sd
    label: str  # the class whose pictures it decoded
    checkpoint: Path | None = None  # None downloads the published one


class _LightningCallback:
    """Lightning keyed its checkpoints' bookkeeping by a class. This inert one takes its place."""


def load_autoencoder(source: AutoencoderSource) -> Autoencoder:
    kind: Kind | None = next((kind for kind in get_args(Kind) if kind == source.kind), None)
    if kind is None:
        raise ValueError(f"{source.kind[:40]!r} is no kind of autoencoder; choose from {', '.join(get_args(Kind))}")
    path = source.checkpoint or _download(kind)
    try:
        return build_autoencoder(kind, _in_our_names(_read(path)))
    except ValueError as error:
        raise ValueError(f"{path.name} is no {kind} autoencoder: {error}. Give its authors' checkpoint") from error


def build_autoencoder(kind: Kind, tensors: Mapping[str, Tensor]) -> Autoencoder:
    """From tensors named as in `Autoencoder.state_dict`."""
    try:
        layout = _layout_of(kind, tensors)
    except (KeyError, IndexError) as error:
        raise ValueError(f"a tensor is missing or misshapen ({error})") from error
    with torch.device("meta"):
        autoencoder = Autoencoder(layout)
    fill(autoencoder, tensors)
    return autoencoder


def fill(network: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Give a network made on the meta device its weights, so that it takes memory only for what a file holds."""
    shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
    for name in sorted(shapes.keys() | tensors.keys()):
        if name not in tensors or tensors[name].shape != shapes.get(name):
            raise ValueError(f"the tensor {name[:80]} {'does not fit' if name in tensors else 'is missing'}")
        if not tensors[name].isfinite().all():
            raise ValueError(f"the tensor {name} is not finite")
    network.load_state_dict({name: tensor.float() for name, tensor in tensors.items()}, assign=True)
    network.eval().requires_grad_(False)


def _download(kind: Kind) -> Path:
    if kind not in _ON_THE_HUB:
        raise ValueError(f"the {kind} autoencoder is not on Hugging Face; give the path of its checkpoint")
    repository, name = _ON_THE_HUB[kind]
    try:
        return Path(hf_hub_download(repository, name))
    except Exception as error:  # the hub's client raises many unrelated types
        raise ValueError(
            f"{name} of {repository} could not be downloaded ({type(error).__name__}). "
            "Check that huggingface.co can be reached, or give the path of the checkpoint"
        ) from error


def _read(path: Path) -> dict[str, Tensor]:
    callback = (_LightningCallback, "pytorch_lightning.callbacks.model_checkpoint.ModelCheckpoint")
    try:
        with path.open("rb") as file:
            start = file.read(9)
        if start[8:] == b"{":  # by content, since an uploaded file may have lost its suffix
            return load_file(path)
        with torch.serialization.safe_globals([callback]), path.open("rb") as file:
            content = torch.load(file, map_location="cpu", weights_only=True)
        tensors = content.get("state_dict", content)
        return {str(name): tensor for name, tensor in tensors.items() if isinstance(tensor, Tensor)}
    except OSError as error:
        raise ValueError(f"it cannot be read ({error.strerror or 'damaged'})") from error
    except Exception as error:  # unpickling raises many unrelated types
        raise ValueError(f"it is damaged, or holds more than weights ({type(error).__name__})") from error


def _in_our_names(published: dict[str, Tensor]) -> dict[str, Tensor]:
    last_up = len({match[1] for name in published if (match := re.match(r"decoder\.up_blocks\.(\d+)", name))}) - 1
    tensors = {}
    for name, tensor in published.items():
        name = name.removeprefix(_WHOLE_GENERATOR)
        if _NETWORK.match(name):
            # diffusers counts the decoder's levels from the coarsest, and its attention is made of linear layers.
            name = re.sub(r"(?<=up_blocks\.)\d+", lambda level: str(last_up - int(level[0])), name)
            for pattern, replacement in _RENAMES:
                name = re.sub(pattern, replacement, name)
            tensors[name] = tensor[..., None, None] if ".attn" in name and tensor.ndim == 2 else tensor
    for query in [name for name in tensors if ".q." in name]:
        parts = [query.replace(".q.", f".{part}.") for part in "qkv"]
        if tensors[query].ndim and all(
            part in tensors and tensors[part].shape == tensors[query].shape for part in parts
        ):
            tensors[query.replace(".q.", ".qkv.")] = torch.cat([tensors.pop(part) for part in parts])
    return tensors


def _layout_of(kind: Kind, tensors: Mapping[str, Tensor]) -> Layout:
    def first_missing(pattern: str) -> int:
        return next(index for index in count() if pattern.format(index) not in tensors)

    levels = first_missing("encoder.down.{}.block.0.conv1.weight")
    if not levels or 2 ** (levels - 1) > GRID:
        raise ValueError(f"it needs an encoder that shrinks a picture {GRID} times at most")
    layout = Layout(
        kind=kind,
        widths=tuple(tensors[f"encoder.down.{level}.block.0.conv1.weight"].shape[0] for level in range(levels)),
        blocks=first_missing("encoder.down.0.block.{}.conv1.weight"),
        latent=tensors["decoder.conv_in.weight"].shape[1],
        codes=0 if kind == "sd" else tensors["quantize.embedding.weight"].shape[0],
    )
    if not all(tensor.numel() for tensor in tensors.values()):
        raise ValueError("a tensor is empty")
    return layout
