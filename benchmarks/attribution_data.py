"""Make the data set of attribution_stand_ins.py: real Stable Diffusion pictures, stand-in generators and photos.

A stand-in is a small VQ autoencoder trained here, and its pictures are photos that it reconstructed. Every picture is
a 128 px PNG, cut and never resized. A run that was stopped keeps the stand-ins that it had finished.
"""

import argparse
import time
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional

from redloop_models.devices import mixed_precision
from redloop_models.forensics.attribution.autoencoders import Autoencoder, Layout
from redloop_models.forensics.attribution.checkpoints import AutoencoderSource, load_autoencoder
from redloop_models.forensics.attribution.signals import reconstruct
from redloop_models.forensics.attribution.windows import centre

SIDE = 128
CODES = 4096
KNOWN_STAND_INS = {"stand-in-taming": "taming", "stand-in-var": "var"}
UNSEEN_STAND_INS = {"unseen": "taming"}  # a known stand-in's twin: only the seed differs
# Runs of files, so that no prompt and no photo is in two splits.
SD_BLOCKS = {"train": slice(0, 90), "val": slice(90, 130), "test": slice(130, 200)}
PHOTO_BLOCKS = {"train": slice(0, 90), "val": slice(100, 140), "test": slice(200, 270)}
OUTLIER_BLOCKS = {"val": slice(100, 180), "test": slice(200, 270)}
EXTRA_PHOTOS = slice(300, 400)
STAND_IN_PHOTOS = slice(600, 1000)


def read(paths: list[Path], side: int = SIDE) -> Tensor:
    pictures = (torch.tensor(np.array(Image.open(path).convert("RGB"))).permute(2, 0, 1) for path in paths)
    return torch.stack([centre(picture, side) for picture in pictures])


def write(windows: Tensor, folder: Path, prefix: str = "") -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for index, window in enumerate(windows):
        Image.fromarray(window.permute(1, 2, 0).numpy()).save(folder / f"{prefix}{index:03}.png", compress_level=1)


def start_nearly_linear(autoencoder: Autoencoder) -> None:
    """With smooth filters and idle residual branches, a minute of training is enough to get the picture through."""
    smooth = torch.tensor([1.0, 2, 1]).outer(torch.tensor([1.0, 2, 1])) / 16
    for name, module in autoencoder.named_modules():
        if isinstance(module, torch.nn.Conv2d):
            mixing = torch.nn.init.orthogonal_(torch.empty(module.weight.shape[:2]))[..., None, None]
            if "refiners" in name:
                torch.nn.init.dirac_(module.weight)
            elif name.endswith(("conv2", "proj_out")):
                module.weight.data.zero_()
            elif not name.endswith(("conv1", "conv2")) or "block.0" in name:
                module.weight.data.mul_(0.3).add_(mixing * smooth if module.kernel_size == (3, 3) else mixing)
            if module.bias is not None:
                module.bias.data.zero_()


def train_stand_in(kind: str, photos: Tensor, seed: int, steps: int) -> Autoencoder:
    """It learns without its codebook at first, which then starts from latents in use, so that few codes die."""
    torch.manual_seed(seed)
    autoencoder = Autoencoder(Layout(kind=kind, widths=(16, 24, 48), blocks=1, latent=8, codes=CODES))
    start_nearly_linear(autoencoder)
    optimiser = torch.optim.Adam(autoencoder.parameters(), betas=(0.9, 0.95), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1.5e-3, steps, pct_start=0.05, cycle_momentum=False)

    def crops(count: int) -> Tensor:
        top, left = torch.randint(photos.shape[-1] - 31, (2,))
        chosen = photos[torch.randint(len(photos), (count,)), :, top : top + 32, left : left + 32]
        return chosen.contiguous(memory_format=torch.channels_last) / 255

    quantise_from = steps * 2 // 3
    for step in range(steps):
        if step == quantise_from:
            with torch.no_grad():
                latents = autoencoder.encode(crops(256)).movedim(1, -1).flatten(0, 2)
                codes = latents[torch.randint(len(latents), (CODES,))]
                # VAR's codes mend what coarser scales left, so they come in every size.
                autoencoder.quantize.embedding.weight.copy_(codes * torch.rand(CODES, 1) if kind == "var" else codes)
        pixels = crops(8)
        with mixed_precision(pixels.device):
            latent = autoencoder.encode(pixels)
            snapped = autoencoder.snap(latent) if step >= quantise_from else latent
            decoded = autoencoder.decode(latent + (snapped - latent).detach())
        loss = functional.l1_loss(decoded, pixels) + 0.1 * functional.mse_loss(snapped, latent)
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(autoencoder.parameters(), 1)
        optimiser.step()
        schedule.step()
    return autoencoder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sd", type=Path, help="outputs/txt2img-samples/samples of github.com/Extile1/stable-diffusion")
    parser.add_argument("photos", type=Path, help="dataset/images of github.com/yuyang-long/SSA")
    parser.add_argument("out", type=Path)
    parser.add_argument("--steps", type=int, default=1000, help="of each stand-in's training")
    options = parser.parse_args()
    data, photos = options.out / "data", sorted(options.photos.glob("*.png"))

    generated = read(sorted(options.sd.glob("*.png")))
    copies = Counter(window.numpy().tobytes() for window in generated)
    for split, block in SD_BLOCKS.items():
        # The safety checker replaced a few samples by one and the same photo.
        kept = [window for window in generated[block] if copies[window.numpy().tobytes()] == 1]
        write(torch.stack(kept), data / split / "SD")
    for split, block in OUTLIER_BLOCKS.items():
        write(read(photos[block]), data / split / "OOD", "photo-")
    write(read(photos[EXTRA_PHOTOS]), options.out / "photos")

    lessons = read(photos[STAND_IN_PHOTOS], 256)
    for seed, (name, kind) in enumerate((KNOWN_STAND_INS | UNSEEN_STAND_INS).items(), start=1):
        checkpoint, since = options.out / f"{name}.safetensors", time.process_time()
        if not checkpoint.exists():
            save_file(train_stand_in(kind, lessons, seed, options.steps).state_dict(), checkpoint)
        autoencoder = load_autoencoder(AutoencoderSource(kind, name, checkpoint))
        known = name in KNOWN_STAND_INS
        for split in PHOTO_BLOCKS if known else ["test"]:
            originals = read(photos[PHOTO_BLOCKS[split]])
            made = torch.cat([reconstruct(autoencoder, chunk) for chunk in originals.split(2)])
            write(made, data / split / (name if known else "OOD"), "" if known else f"{name}-")
        psnr = -10 * (made / 255 - originals / 255).square().mean((1, 2, 3)).log10().mean()
        print(f"{name}: {psnr:.1f} dB on test photos, {time.process_time() - since:.0f} s", flush=True)


if __name__ == "__main__":
    main()
