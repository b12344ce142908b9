"""The default surrogates, with backward passes that are altered so that their gradients transfer better."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from redloop_models.devices import has_bfloat16
from redloop_models.surrogates import Surrogate, load_timm


@dataclass(frozen=True)
class Member:
    surrogate: Surrogate
    group: int  # costly members that are much alike share one, and take turns
    family: int  # the gradients of a family are summed, and the replies weigh the sums
    patched: bool = False  # a transformer, whose gradient transfers only where its patches lie as the target's do
    kin: bool = False  # the target was tuned from it, so it sees exactly what the target sees
    stranger: bool = False  # nobody chose it for this target, so only its coarse gradients hold over a long change
    mixed: bool = True  # it runs in bfloat16 where the device has that


def default_members(device: torch.device) -> tuple[list[Member], list[str]]:
    """Return those that can be loaded, and a note on each of the others."""
    members, notes = [], []
    for name in _DEFAULTS:
        try:
            members.append(_load(name, device))
        except ValueError as error:
            notes.append(f"{error} The search went on without that surrogate, so its distances may be larger.")
    return members, notes


def _damp_branches(network: nn.Module, factor: float = 0.6) -> None:
    """Pass less gradient through residual branches, and so more through their shortcuts (Wu et al., ICLR 2020)."""
    for block in network.modules():
        if getattr(block, "has_skip", True):
            for name, child in block.named_children():
                if name.startswith("drop_path"):
                    child.register_forward_hook(partial(_damp, factor))


def _damp(factor: float, module: nn.Module, inputs: object, output: Tensor) -> None:
    if output.requires_grad:
        output.register_hook(lambda gradient: gradient * factor)


def _hold_attention(network: nn.Module) -> None:
    """Pass no gradient through the attention weights (Wei et al., AAAI 2022)."""
    _damp_branches(network)
    for name, module in network.named_modules():
        if name.endswith(("q_norm", "k_norm")):
            module.register_forward_hook(lambda module, inputs, output: output.detach())
        if hasattr(module, "fused_attn"):  # the fused kernel would work out those gradients anyway
            module.fused_attn = False


def _soften_relus(network: nn.Module) -> None:
    for name, module in list(network.named_modules()):
        if isinstance(module, nn.ReLU):
            network.set_submodule(name, _SoftBackwardReLU())


class _SoftStep(torch.autograd.Function):
    """A ReLU whose derivative is a sigmoid, a quarter as wide as its channel's typical value."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        context.save_for_backward(values)
        return values.relu()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        (values,) = context.saved_tensors
        typical = values[..., ::2, ::2].abs().mean((2, 3), keepdim=True).clamp(min=1e-6)
        return (values * (5 / typical)).sigmoid_().mul_(gradient)


class _SoftBackwardReLU(nn.Module):
    def forward(self, values: Tensor) -> Tensor:
        return _SoftStep.apply(values)


_NARROW_GROUP = 0  # on a CPU, its networks are slower in bfloat16

# Each with its group, and the change to its backward pass.
_DEFAULTS: dict[str, tuple[int, Callable[[nn.Module], None]]] = {
    "efficientnet_b0.ra_in1k": (0, _damp_branches),
    "mobilenetv3_large_100.ra_in1k": (0, _damp_branches),
    "convnext_atto.d2_in1k": (1, _damp_branches),
    "convnext_tiny.fb_in1k": (1, _damp_branches),
    "resnet34.tv_in1k": (2, _soften_relus),
    "resnet18.tv_in1k": (2, _soften_relus),
    "resnet50.tv_in1k": (3, _soften_relus),
    "resnet18.a1_in1k": (3, _soften_relus),
    "deit_tiny_patch16_224.fb_in1k": (4, _hold_attention),
    "vit_tiny_patch16_224.augreg_in21k_ft_in1k": (4, _hold_attention),
}


@cache
def _load(name: str, device: torch.device) -> Member:
    surrogate, (group, alter) = load_timm(name, shared=False), _DEFAULTS[name]
    alter(surrogate)
    patched, mixed = "patch" in name, has_bfloat16(device) and (device.type != "cpu" or group != _NARROW_GROUP)
    for module in surrogate.body.modules() if mixed else ():
        if isinstance(module, nn.Conv2d | nn.Linear):  # once, and not at every pass
            module.bfloat16()
    return Member(surrogate, group, family=int(patched), patched=patched, stranger=True, mixed=mixed)
