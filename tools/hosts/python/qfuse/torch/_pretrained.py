"""Makes the save_pretrained() of transformers write what its from_pretrained() can read.

That builds a float model, and would give random weights to every layer that it finds none for.
"""

import sys
from functools import partial
from typing import Any

from torch import Tensor, nn

from qfuse.torch._layers import QuantizedLayer, TiedEmbedding, TiedLinear


def _float_state(model: nn.Module) -> dict[str, Tensor]:
    layers = {
        name: layer
        for name, layer in model.named_modules(remove_duplicate=False)
        if isinstance(layer, QuantizedLayer)
    }
    state = {k: v for k, v in model.state_dict().items() if k.rpartition(".")[0] not in layers}
    # Tied layers get one tensor, so that it is written once.
    weights: dict[int, Tensor] = {}
    for name, layer in layers.items():
        owner = id(layer._tie if isinstance(layer, TiedLinear | TiedEmbedding) else layer)
        if owner not in weights:
            weights[owner] = layer.weight.contiguous()
        state[f"{name}.weight"] = weights[owner]
        if layer.bias is not None:
            state[f"{name}.bias"] = layer.bias.clone()
    return state


def _save_in_float(model: Any, *arguments: Any, **options: Any) -> Any:
    if options.get("state_dict") is None:
        options["state_dict"] = _float_state(model)
    return type(model).save_pretrained(model, *arguments, **options)


def save_pretrained_in_float(model: nn.Module) -> None:
    if (utilities := sys.modules.get("transformers.modeling_utils")) is not None:
        for module in model.modules():
            if isinstance(module, utilities.PreTrainedModel):
                module.save_pretrained = partial(_save_in_float, module)
