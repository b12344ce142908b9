"""Checkpoints in their authors' layouts, and the signals that an autoencoder gives."""

import re
import sys
from pathlib import Path
from types import ModuleType

import pytest
import torch
from safetensors.torch import save_file

from redloop_models.forensics.attribution import AutoencoderSource, checkpoints
from redloop_models.forensics.attribution.autoencoders import Autoencoder, Codebook, Layout
from redloop_models.forensics.attribution.checkpoints import load_autoencoder
from redloop_models.forensics.attribution.signals import ONE_TRIP, TWO_TRIPS, measure_signals, reconstruct


def small(kind):
    torch.manual_seed(0)
    return Autoencoder(Layout(kind=kind, widths=(32, 32, 64), blocks=1, latent=4, codes=0 if kind == "sd" else 64))


def renamed(tensors, *renames):
    for old, new in renames:
        tensors = {re.sub(old, new, name): tensor for name, tensor in tensors.items()}
    return tensors


def unfused(tensors, names):
    parts = {
        name.replace("qkv", part): piece.clone()
        for name, tensor in tensors.items()
        if "qkv" in name
        for part, piece in zip(names, tensor.chunk(3), strict=True)
    }
    return parts | {name: tensor for name, tensor in tensors.items() if "qkv" not in name}


def as_vqgan(tensors):
    return renamed(tensors, (r"(down|up)\.(\d)\.resample", r"\1.\2.\1sample"))


def as_var(tensors):
    return renamed(as_vqgan(tensors), ("refiners", "quant_resi.qresi_ls")) | {
        "quantize.ema_vocab_hit_SV": torch.ones(1)
    }


def as_taming(tensors):
    return {"state_dict": unfused(as_vqgan(tensors), "qkv") | {"loss.discriminator.weight": torch.ones(1)}}


def as_whole_generator(tensors):
    return {"state_dict": renamed(unfused(as_vqgan(tensors), "qkv"), ("^", "first_stage_model."))}


def as_maskgit(tensors):
    return renamed(tensors, ("block_1", "0"), ("block_2", "1"), ("resample.conv", "upsample_conv"))


def as_diffusers(tensors):
    linear = {name: tensor.squeeze() if "attn" in name else tensor for name, tensor in tensors.items()}
    return renamed(
        unfused(linear, ("to_q", "to_k", "to_v")),
        (r"\.up\.(\d)", lambda match: f".up.{2 - int(match[1])}"),
        (r"(down|up)\.(\d)\.resample", r"\1_blocks.\2.\1samplers.0"),
        (r"(down|up)\.(\d)\.block", r"\1_blocks.\2.resnets"),
        (r"mid\.block_(\d)", lambda match: f"mid_block.resnets.{int(match[1]) - 1}"),
        ("attn_1.norm", "attn_1.group_norm"),
        ("mid.attn_1", "mid_block.attentions.0"),
        ("proj_out", "to_out.0"),
        ("nin_shortcut", "conv_shortcut"),
        ("norm_out", "conv_norm_out"),
    )


def load(kind, content, folder):
    torch.save(content, folder / "weights")
    return load_autoencoder(AutoencoderSource(kind, "label", folder / "weights"))


@pytest.mark.parametrize(
    ("kind", "publish"),
    [("var", as_var), ("rar", as_maskgit), ("taming", as_taming), ("sd", as_diffusers), ("sd", as_whole_generator)],
)
def test_a_published_layout_loads_every_tensor_into_its_place(kind, publish, tmp_path):
    original = small(kind)
    loaded = load(kind, publish(original.state_dict()), tmp_path)
    assert loaded.layout == original.layout
    torch.testing.assert_close(loaded.state_dict(), original.state_dict(), rtol=0, atol=0)
    signals = measure_signals(loaded, torch.randint(256, (1, 3, 32, 32), dtype=torch.uint8), TWO_TRIPS)
    assert signals.shape == (1, 3) and signals.isfinite().all()


def test_no_path_means_the_hub(tmp_path, monkeypatch):
    save_file(small("rar").state_dict(), tmp_path / "blob")
    asked = []
    monkeypatch.setattr(checkpoints, "hf_hub_download", lambda *name: asked.append(name) or tmp_path / "blob")
    assert load_autoencoder(AutoencoderSource("rar", "RAR")).layout == small("rar").layout
    assert asked == [("fun-research/TiTok", "maskgit-vqgan-imagenet-f16-256.bin")]
    with pytest.raises(ValueError, match="give the path"):
        load_autoencoder(AutoencoderSource("taming", "Taming"))


def test_a_lightning_checkpoint_loads_without_lightning(tmp_path, monkeypatch):
    name = "pytorch_lightning.callbacks.model_checkpoint"
    callback = type("ModelCheckpoint", (), {"__module__": name})
    with monkeypatch.context() as patch:
        for module in ("pytorch_lightning", name):
            patch.setitem(sys.modules, module, ModuleType(module))
        sys.modules[name].ModelCheckpoint = callback
        torch.save(as_taming(small("taming").state_dict()) | {"callbacks": {callback: {}}}, tmp_path / "last.ckpt")
    assert load_autoencoder(AutoencoderSource("taming", "label", tmp_path / "last.ckpt")).layout.codes == 64


def test_a_checkpoint_runs_no_code(tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    with pytest.raises(ValueError, match="more than weights"):
        load("rar", small("rar").state_dict() | {"extra": Touches()}, tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_checkpoint_that_does_not_load_is_an_error(tmp_path):
    tensors = small("rar").state_dict()
    for kind, content, message in [
        ("taming", tensors, "no taming autoencoder: the tensor .* is missing"),
        ("rar", tensors | {"decoder.conv_out.bias": torch.full((3,), torch.nan)}, "not finite"),
        ("rar", tensors | {"decoder.conv_out.bias": torch.zeros(4)}, "does not fit"),
        ("rar", {}, "needs an encoder"),
        ("rar", [1, 2], "damaged"),
        ("dalle", tensors, "choose from var, rar, taming, sd"),
    ]:
        with pytest.raises(ValueError, match=message):
            load(kind, content, tmp_path)
    with pytest.raises(ValueError, match="cannot be read"):
        load_autoencoder(AutoencoderSource("rar", "label", tmp_path / "absent"))


def test_each_signal_is_lower_for_what_the_autoencoder_made():
    # Its latent is the picture itself, so all that it does is reduce the colours to a palette.
    palette = small("rar")
    palette.encoder = palette.decoder = torch.nn.Identity()
    palette.quantize = Codebook(Layout(kind="rar", widths=(), blocks=0, latent=3, codes=8))
    palette.quantize.embedding.weight.data.uniform_()
    photos = torch.randint(256, (4, 3, 32, 32), dtype=torch.uint8)
    made = reconstruct(palette, photos)
    assert len(made.movedim(1, -1).flatten(0, 2).unique(dim=0)) <= 8
    assert (measure_signals(palette, made, TWO_TRIPS) + 5 < measure_signals(palette, photos, TWO_TRIPS)).all()
    assert (measure_signals(palette, made, ONE_TRIP) + 1 < measure_signals(palette, photos, ONE_TRIP)).all()
