"""How small a change fools a detector, an embedding or a vision-language model, beside plain baselines.

python benchmarks/target_types.py boxes PHOTOS --url http://127.0.0.1:8920/corners
python benchmarks/target_types.py embedding PHOTOS --model facebook/dinov2-small
python benchmarks/target_types.py text PHOTOS --url http://127.0.0.1:8000/v1/chat/completions --model NAME
"""

import argparse
import json
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import torch
from PIL import Image
from torch.nn.functional import interpolate, normalize

from peers.detectors import PEERS, Ledger
from redloop.protocols import query_request, read_reply
from redloop.schemas.targets import TargetSpec
from redloop_models.backbones.checkpoints import load_checkpoint
from redloop_models.core.allowance import Allowance
from redloop_models.core.history import History, Task
from redloop_models.core.local import LocalCampaign
from redloop_models.core.outputs import Answers
from redloop_models.core.pictures import Medium, Picture
from redloop_models.core.random_search import RandomSearch
from redloop_models.core.target_types import CriterionOptions, compared
from redloop_models.core.threat_models import DISTANCES
from redloop_models.strategies.learned import Learned
from redloop_models.strategies.photo_attack import PhotoAttack

STRATEGIES: dict[str, Callable[..., Any]] = {"default": Learned, "margins-only": PhotoAttack, "random": RandomSearch}
"""`margins-only` is the search for classifiers, which is told neither the boxes nor the embedding."""

Ask = Callable[[np.ndarray], bytes]


def remote(spec: TargetSpec) -> Ask:
    key = os.environ.get("REDLOOP_TARGET_KEY")
    client = httpx.Client(trust_env=False, timeout=600)

    def ask(pixels: np.ndarray) -> bytes:
        request = query_request(spec, [Picture(pixels)], [0])
        request.headers.update({"Authorization": f"Bearer {key}"} if key else {})
        return client.send(request).raise_for_status().content

    return ask


class Embedder:
    """A Hugging Face backbone behind a bicubic resize to 256 pixels and a crop of 224."""

    def __init__(self, name: str) -> None:
        from transformers import AutoImageProcessor, AutoModel

        self._network = AutoModel.from_pretrained(name).eval().requires_grad_(False)
        self._processor = AutoImageProcessor.from_pretrained(name)

    def __call__(self, pixels: np.ndarray) -> bytes:
        with torch.no_grad():
            return json.dumps({"embedding": self._embed(torch.tensor(pixels)).tolist()}).encode()

    def floor(self, pixels: np.ndarray, similarity: float, steps: int = 80) -> float:
        """Return the least change in 8 bits that gradient steps find, with the weights, as in Rony et al.'s DDN."""
        original, best, length = torch.tensor(pixels), 1.0, 0.002
        clean, direction = self._embed(original), torch.randn(pixels.shape, generator=torch.Generator().manual_seed(0))
        for step in range(steps):
            direction = direction / direction.square().mean().sqrt()
            point = (((original + length * direction).clamp(0, 1) * 255).round() / 255).requires_grad_()
            (gradient,) = torch.autograd.grad(cosine := self._embed(point) @ clean, point)
            left, is_fooled = 1 - step / steps, float(cosine.detach()) < similarity
            best = min(best, float((point.detach() - original).square().mean().sqrt())) if is_fooled else best
            length *= 1 + (0.01 + 0.1 * left) * (-1 if is_fooled else 1)
            direction -= (0.03 + 0.5 * left**2) * gradient / gradient.square().mean().sqrt().clamp(min=1e-30)
        return best

    def _embed(self, picture: torch.Tensor) -> torch.Tensor:
        size = [side * 256 // min(picture.shape[1:]) for side in picture.shape[1:]]
        top, left = ((side - 224) // 2 for side in size)
        view = interpolate(picture[None], size, mode="bicubic", antialias=True)[..., top : top + 224, left : left + 224]
        mean, deviation = torch.tensor([self._processor.image_mean, self._processor.image_std])[..., None, None]
        return normalize(self._network(pixel_values=(view - mean) / deviation).pooler_output.flatten(), dim=0)


def run(strategy: Any, task: Task, photos: list[np.ndarray], answers: int, read: Callable[..., Answers]) -> History:
    allowance = Allowance(width=len(photos), per_request=1, budget=answers * len(photos), rounds=None)
    campaign = LocalCampaign(strategy, task, photos, allowance)
    for _ in campaign.run(lambda batch: read(batch[0], campaign.history.space)):
        pass
    return campaign.history


def run_peer(name: str, clean: History, answers: int, read: Callable[..., Answers], seed: int) -> np.ndarray:
    def distance(image: int) -> float:
        def margin(pixels: np.ndarray) -> float:
            row, criterion = {image: clean.stored(clean.rows_of(image)[0])}, clean.task.criterion
            return float(compared(read(pixels, clean.space), criterion, [image], [pixels.shape], row).logits[0, 1])

        PEERS[name](ledger := Ledger(clean, image, margin, answers), np.random.default_rng([seed, image]))
        return ledger.best

    return np.array([distance(image) for image in range(len(clean.states))])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("output", choices=["boxes", "embedding", "text"])
    parser.add_argument("photos", type=Path)
    parser.add_argument("--url", help="of a detector that takes an upload, or of a chat server")
    parser.add_argument("--model", default="facebook/dinov2-small")
    parser.add_argument("--prompt", default="Is this a cat or a dog? Answer in one word.")
    parser.add_argument("--class-names", nargs="+", default=["cat", "dog"])
    parser.add_argument("--surrogate", action="append", default=[], help="in place of the defaults")
    parser.add_argument("--count", type=int, default=6, help="of the photos that the target is right on, by name")
    parser.add_argument("--skip", type=int, default=0, help="so many photos first")
    parser.add_argument("--answers", type=int, default=24, help="for each photo")
    parser.add_argument("--object-goal", default="surest")
    parser.add_argument("--norm", default="l2", choices=DISTANCES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--attacks", nargs="+", default=list(STRATEGIES), choices=[*STRATEGIES, *PEERS, "floor"])
    args = parser.parse_args()

    chat = {"model": args.model, "prompt": args.prompt, "class_names": args.class_names, "max_tokens": 5}
    settings, goal = {
        "boxes": ({"protocol": "upload"}, {"confidence": 0.5, "object_goal": args.object_goal}),
        "embedding": ({"protocol": "raw"}, {"similarity": 0.8}),
        "text": ({"protocol": "chat", **chat}, {}),
    }[args.output]
    spec = TargetSpec(url=args.url or "http://127.0.0.1", output=args.output, **settings)
    ask = Embedder(args.model) if args.output == "embedding" else remote(spec)
    criterion, in_target = CriterionOptions.model_validate(goal).criterion, 0.0

    def read(pixels: np.ndarray, known: Any = None) -> Answers:
        nonlocal in_target
        start, answers = time.process_time(), read_reply(spec, ask(pixels), [0], known)
        in_target += time.process_time() - start
        return answers

    def attackable() -> Iterator[np.ndarray]:
        for file in sorted(args.photos.rglob("*.jpg"))[args.skip :]:
            pixels = (np.asarray(Image.open(file).convert("RGB"), np.float32) / 255).transpose(2, 0, 1).copy()
            scores = compared(read(pixels), criterion, [0], [pixels.shape], {}).logits
            if np.ptp(scores) > 0 if args.output == "text" else np.nanargmax(scores) == 0:
                yield pixels

    photos = [pixels for _, pixels in zip(range(args.count), attackable(), strict=False)]
    shapes = [(3, *each.shape[1:]) for each in photos]
    task = Task(criterion=criterion, threat_model=DISTANCES[args.norm], medium=Medium(eight_bit=True), shapes=shapes)
    surrogates = [load_checkpoint(name) for name in args.surrogate]
    for name in args.attacks:
        start, in_target = time.process_time(), 0.0
        if name == "floor" and isinstance(ask, Embedder):
            distances = np.array([ask.floor(each, 0.8) for each in photos])
        elif name in PEERS:
            distances = run_peer(name, run(RandomSearch(), task, photos, 1, read), args.answers, read, args.seed)
        else:
            strategy = STRATEGIES[name](seed=args.seed, surrogates=surrogates)
            distances = run(strategy, task, photos, args.answers, read).distances
        seconds = (time.process_time() - start - in_target) / (args.answers * len(photos))
        figures = f"mean {distances.mean():.5f}, median {np.median(distances):.5f}, {seconds:.2f} CPU s an answer"
        print(f"{name}: {figures}; {distances.round(5).tolist()}", flush=True)


if __name__ == "__main__":
    main()
