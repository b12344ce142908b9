"""adv-lib's DDN, which has the target's weights and so gives the floor."""

import sys
from types import ModuleType

from torch import Tensor, nn


def ddn(model: nn.Module, images: Tensor, labels: Tensor, steps: int) -> Tensor:
    sys.modules.setdefault("visdom", ModuleType("visdom"))  # adv-lib imports it for live plots
    from adv_lib.attacks import ddn

    return ddn(model, images, labels, steps=steps, levels=None)
