"""Targets with a few classes of their own, on a public backbone. They are built without redloop's code."""

import bisect
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import timm
import torch
from huggingface_hub import cached_assets_path
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize
from torchvision.transforms import Normalize

from photos.dataset import TRAINING_ROWS, read_photo
from redloop_models.devices import mixed_precision

# Each run of ImageNet's classes, by its first number.
_RUNS = {
    0: "fish", 7: "bird", 25: "reptile", 69: "insect", 80: "bird", 101: "wild mammal", 107: "sea creature", 127: "bird",
    147: "wild mammal", 151: "dog", 269: "wild mammal", 300: "insect", 327: "sea creature", 330: "wild mammal",
    365: "monkey", 385: "wild mammal", 389: "fish", 398: "object", 924: "food", 970: "landscape", 981: "object",
    984: "plant", 999: "object",
}  # fmt: skip
_ANIMALS = {"fish", "bird", "reptile", "insect", "wild mammal", "sea creature", "dog", "monkey"}


def _kind(label: int) -> str:
    return [*_RUNS.values()][bisect.bisect([*_RUNS], label) - 1]


def two(label: int) -> str:
    return "animal" if _kind(label) in _ANIMALS else "other"


def five(label: int) -> str:
    kind = _kind(label)
    names = {"bird": "bird", "dog": "dog", "food": "food or plant", "plant": "food or plant"}
    return names.get(kind, "other animal" if kind in _ANIMALS else "object")


def twelve(label: int) -> str:
    return _kind(label)


def twenty(label: int) -> str:
    """The objects fall into nine classes that mean nothing."""
    return f"object {label % 9}" if _kind(label) == "object" else _kind(label)


Grouping = Callable[[int], str]


@cache
def names_of(grouping: Grouping) -> list[str]:
    return sorted({grouping(label) for label in range(1000)})


def _timm(name: str, **settings) -> tuple[nn.Module, nn.Module]:
    settings |= {"img_size": 224} if "dinov2" in name else {}
    network = timm.create_model(name.removeprefix("timm/"), pretrained=True, **settings)
    config = network.pretrained_cfg
    return Normalize(config["mean"], config["std"]), network.eval().to(memory_format=torch.channels_last)


def _training_set(folder: Path, grouping: Grouping) -> tuple[Tensor, Tensor]:
    photos, labels = zip(*(read_photo(folder, row, 224) for row in TRAINING_ROWS), strict=True)
    return torch.stack(photos), torch.tensor([names_of(grouping).index(grouping(label)) for label in labels])


def _trained(network: nn.Module, key: str, train: Callable[[], None]) -> nn.Module:
    """Train it once, and keep its weights in Hugging Face's cache."""
    path = cached_assets_path("redloop", "benchmarks") / f"{key.removeprefix('timm/')}.pt"
    if not path.exists():
        with torch.enable_grad():
            train()
        torch.save(network.state_dict(), path)
    network.load_state_dict(torch.load(path))
    return network.eval().requires_grad_(False)


@cache
def frozen(folder: Path, backbone: str, grouping: Grouping, hidden: int = 0) -> nn.Module:
    """Logistic regression on a frozen backbone, or a head with one hidden layer."""
    torch.manual_seed(0)
    body, classes = nn.Sequential(*_timm(backbone, num_classes=0)).requires_grad_(False), len(names_of(grouping))
    width = body(torch.zeros(1, 3, 224, 224)).shape[1]
    layers = [nn.Linear(width, hidden), nn.ReLU()] if hidden else []
    head = nn.Sequential(*layers, nn.Linear(hidden or width, classes))

    def train() -> None:
        photos, labels = _training_set(folder, grouping)
        with mixed_precision(photos.device):
            features = torch.cat([body(batch) for batch in photos.split(10)]).float()
        optimiser = torch.optim.LBFGS(head.parameters(), max_iter=200, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimiser.zero_grad()
            penalty = sum(layer.weight.square().sum() for layer in head[::2]) / 2
            (total := cross_entropy(head(features), labels, reduction="sum") + penalty).backward()
            return total

        optimiser.step(loss)

    return nn.Sequential(body, _trained(head, f"{backbone}-{grouping.__name__}-{hidden}", train))


@cache
def lightly_tuned(folder: Path, backbone: str, grouping: Grouping) -> nn.Module:
    """Every weight is tuned, for two epochs of AdamW at 1e-4, from the frozen backbone's head."""
    torch.manual_seed(0)
    network = nn.Sequential(*_timm(backbone, num_classes=0), nn.Linear(1, 1))
    head = frozen(folder, backbone, grouping)[1][0]
    network[2] = nn.Linear(head.in_features, head.out_features)
    network[2].load_state_dict(head.state_dict())

    def train() -> None:
        photos, labels = _training_set(folder, grouping)
        optimiser = torch.optim.AdamW(network.train().parameters(), 1e-4)
        for batch in torch.cat([torch.randperm(len(photos)) for _ in range(2)]).split(20):
            optimiser.zero_grad()
            with mixed_precision(photos.device):
                cross_entropy(network(photos[batch]), labels[batch]).backward()
            optimiser.step()

    return _trained(network, f"{backbone}-{grouping.__name__}-tuned", train)


@cache
def regrouped(folder: Path, checkpoint: str, grouping: Grouping) -> Callable[[Tensor], Tensor]:
    """A backbone that was tuned on all of ImageNet, with its logits joined by logsumexp."""
    network = nn.Sequential(*_timm(checkpoint)).requires_grad_(False)
    members = torch.tensor([[grouping(label) == name for label in range(1000)] for name in names_of(grouping)])
    return lambda images: (network(images)[:, None] + members.log()).logsumexp(2)


@cache
def zero_shot(folder: Path, checkpoint: str, grouping: Grouping) -> Callable[[Tensor], Tensor]:
    """SigLIP, which compares a picture with a sentence about each class."""
    import transformers

    model = transformers.AutoModel.from_pretrained(checkpoint).eval().requires_grad_(False)
    sentences: Sequence[str] = [f"This is a photo of a {name}." for name in names_of(grouping)]
    tokens = transformers.AutoTokenizer.from_pretrained(checkpoint)(
        sentences, padding="max_length", return_tensors="pt"
    )
    head = normalize(model.text_model(tokens.input_ids).pooler_output).T * model.logit_scale.exp()
    return lambda images: normalize(model.vision_model(2 * images - 1).pooler_output.float()) @ head
