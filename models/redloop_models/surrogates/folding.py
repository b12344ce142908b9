"""Fold batch norm into the convolution before it, in any network that can be run."""

from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval


@torch.no_grad()
def fold_batch_norm(network: nn.Module, probe: Tensor) -> nn.Module:
    """A copy in eval mode, folded if that leaves its answer to `probe` as it was."""
    folded = deepcopy(network).eval()
    expected = folded(probe)
    for conv_name, norm_name in _adjacent_pairs(folded, probe).items():
        conv, norm = folded.get_submodule(conv_name), folded.get_submodule(norm_name)
        assert isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
        folded.set_submodule(conv_name, fuse_conv_bn_eval(conv, norm))
        folded.set_submodule(norm_name, getattr(norm, "act", nn.Identity()))  # timm's hold their activation
    # A convolution whose output also goes elsewhere cannot be seen by hooks, only by its effect.
    unchanged = (folded(probe) - expected).norm() <= 1e-3 * expected.norm()
    return folded if unchanged else deepcopy(network).eval()


def _adjacent_pairs(network: nn.Module, probe: Tensor) -> dict[str, str]:
    """Found by running the network, since many of timm's cannot be traced symbolically."""
    names = {module: name for name, module in network.named_modules()}
    pairs: dict[str, str] = {}
    latest: list[tuple[nn.Module, Tensor, int]] = []

    def note_convolution(conv: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        latest[:] = [(conv, output, output._version)]

    def note_norm(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        for conv, output, version in latest:
            if inputs[0] is output and output._version == version:
                pairs[names[conv]] = names[norm]

    hooks = [module.register_forward_hook(note_convolution) for module in names if isinstance(module, nn.Conv2d)]
    hooks += [
        module.register_forward_pre_hook(note_norm)
        for module in names
        if isinstance(module, nn.BatchNorm2d) and module.track_running_stats
    ]
    network(probe)
    for hook in hooks:
        hook.remove()
    return pairs
