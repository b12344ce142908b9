"""Surrogates from timm's pretrained networks."""

import re
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

import timm
from torch import Tensor, nn

from redloop_models.surrogates.surrogate import Surrogate

_PLAIN_NAME = re.compile(r"(?:timm/)?(\w[\w-]*(?:\.[\w-]+)?)", re.ASCII)


def load_timm(name: str) -> Surrogate:
    """A network of timm's own list, such as `timm/resnet50.a1_in1k`. The first use downloads its weights."""
    match = _PLAIN_NAME.fullmatch(name)
    known = timm.list_pretrained()
    if match:
        for full_name in known:
            if match[1] == full_name:
                return _load(full_name)
        if timm.is_model(match[1]) and "." not in match[1] and timm.is_model_pretrained(match[1]):
            return _load(f"{match[1]}.{timm.get_pretrained_cfg(match[1]).tag}")  # type: ignore[union-attr]
    close = get_close_matches(name[:100].removeprefix("timm/"), known, n=1) or ["resnet50.a1_in1k"]
    raise ValueError(f"{name[:100]!r} is not one of timm's pretrained models. Give a name such as timm/{close[0]}.")


@lru_cache(maxsize=6)
def _load(name: str) -> Surrogate:
    try:
        network = timm.create_model(name, pretrained=True)
    except Exception as error:  # the hub's client raises many unrelated types
        raise ValueError(
            f"The weights of timm/{name} could not be loaded ({type(error).__name__}). "
            "Check that huggingface.co can be reached, or put them in its cache."
        ) from error
    return from_timm(f"timm/{name}", network)


def from_timm(name: str, network: Any) -> Surrogate:
    """Wrap a model from `timm.create_model`, with the input size and normalisation that travel with it."""
    config = network.pretrained_cfg
    head = _linear_head(name, network.get_classifier())
    return Surrogate(
        name,
        _Body(network),
        head,
        size=tuple(config["input_size"][1:]),
        mean=config["mean"],
        deviation=config["std"],
        resizable=not config.get("fixed_input_size") and not config.get("min_input_size"),
    )


def _linear_head(name: str, classifier: object) -> nn.Linear:
    if isinstance(classifier, nn.Linear):
        return classifier
    if isinstance(classifier, nn.Conv2d) and classifier.kernel_size == (1, 1):
        head = nn.Linear(classifier.in_channels, classifier.out_channels)
        head.weight, head.bias = nn.Parameter(classifier.weight.flatten(1)), classifier.bias  # type: ignore[assignment]
        return head
    raise ValueError(f"{name} does not end in one linear classifier. Choose another, such as timm/resnet50.a1_in1k.")


class _Body(nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        return self.network.forward_head(self.network.forward_features(images), pre_logits=True).flatten(1)
