"""Replaces the linear layers of a model."""

import ctypes
from collections import defaultdict
from typing import Literal, TypeVar, cast

import torch
from torch import Tensor, nn

from qfuse._arguments import Granularity, wrong_type
from qfuse._errors import InvalidArgumentError
from qfuse.torch._attention import switch_attention
from qfuse.torch._layers import QuantizedLayer, QuantizedLinear, Tie, TiedEmbedding, TiedLinear
from qfuse.torch._moves import refuse_moves_early
from qfuse.torch._norms import fuse_norms
from qfuse.torch._pretrained import save_pretrained_in_float
from qfuse.torch._products import Packed
from qfuse.torch._report import note_skipped
from qfuse.torch._selection import Filter, is_conv1d, select
from qfuse.torch._sharing import PROJECTIONS, SharedInput
from qfuse.torch._weights import Weights

_Model = TypeVar("_Model", bound=nn.Module)


def quantize(
    model: _Model,
    bits: Literal[4, 8] = 8,
    *,
    filter: Filter | None = None,
    input_granularity: Literal["row", "block", "unquantized"] | None = None,
    attention: bool = True,
    norms: bool = True,
) -> _Model:
    """Replaces each nn.Linear, and each Conv1D of transformers, in place, and returns the model.

    report() tells which layers stay as they were, and why. If `model` is itself such a layer, the
    result is a new one.

    Args:
        bits: 8 with a scale for each output channel, or 4 in blocks of 32. Tied weights get 8.
        filter: Takes a layer's name and the layer, and says whether to quantize it.
        input_granularity: What shares a scale in a layer's input: a token's "row", which is the
            default with 8 bits, or a "block" of 32 features, which is the default with 4.
            "unquantized" leaves the input in float.
        attention: Whether models of transformers that use "sdpa" switch to qfuse's attention.
        norms: Whether their RMS norms run as one op of qfuse, in float.
    """
    if not isinstance(model, nn.Module):
        raise wrong_type("model", model, "a torch.nn.Module")
    _check_choice("bits", bits, (4, 8))
    _check_choice("input_granularity", input_granularity, ("row", "block", "unquantized", None))
    _check_choice("attention", attention, (True, False))
    _check_choice("norms", norms, (True, False))
    if filter is not None and not callable(filter):
        raise wrong_type("filter", filter, "a function of a name and a layer")
    granularity = input_granularity or ("row" if bits == 8 else "block")

    groups, reasons = select(model, filter)
    for name, reason in reasons.items():
        note_skipped(model.get_submodule(name), reason)
    places = defaultdict(list)
    for name, identity in [(n, id(m)) for n, m in model.named_modules(remove_duplicate=False)]:
        places[identity].append(name)
    # One group at a time, so that each float weight is freed before the next is quantized.
    for names in groups:
        for name, new in _replacements(model, names, bits, granularity).items():
            if not name:
                return cast(_Model, new)
            new.train(model.get_submodule(name).training)
            for place in places[id(model.get_submodule(name))]:
                parent, _, attribute = place.rpartition(".")
                setattr(model.get_submodule(parent), attribute, new)

    if groups:
        for parent in model.modules():
            _share_inputs(parent)
        if norms:
            fuse_norms(model)
        refuse_moves_early(model)
        save_pretrained_in_float(model)
        if attention:
            switch_attention(model)
        _leave_checkpoint_file(model)
        _release_free_memory()
    return model


def _check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        expected = f"{', '.join(map(repr, choices[:-1]))} or {choices[-1]!r}"
        raise InvalidArgumentError(f"{name} is {value!r}, expected {expected}", name)


def _float_bias(layer: nn.Module) -> Tensor | None:
    return None if layer.bias is None else layer.bias.detach().to(torch.float32, copy=True)


def _replacements(
    model: nn.Module, names: list[str], bits: int, granularity: Granularity
) -> dict[str, QuantizedLayer]:
    """For layers that have one weight between them."""
    first = model.get_submodule(names[0])
    dtype = first.weight.dtype
    if len(names) == 1:
        weights = Weights.quantized(first.weight.t() if is_conv1d(first) else first.weight, bits)
        packed = Packed(weights, _float_bias(first), granularity, names[0])
        return {names[0]: QuantizedLinear(packed, dtype, transposed=is_conv1d(first))}
    tie = Tie(Weights.quantized(first.weight, 8))
    layers: dict[str, QuantizedLayer] = {}
    for name in names:
        layer = model.get_submodule(name)
        if isinstance(layer, nn.Embedding):
            layers[name] = TiedEmbedding(tie, layer.padding_idx, dtype, saves=layer is first)
        else:
            layers[name] = TiedLinear(tie, _float_bias(layer), dtype, saves=layer is first)
    return layers


def _share_inputs(parent: nn.Module) -> None:
    for names in PROJECTIONS:
        layers = [m for m in map(parent._modules.get, names) if isinstance(m, QuantizedLinear)]
        kinds = {layer.input_granularity for layer in layers}
        if len(layers) > 1 and kinds in ({"row"}, {"block"}):
            trusted = type(parent).__module__.startswith("transformers.models.")
            siblings = SharedInput(len(layers), trusted)
            for place, layer in enumerate(layers):
                layer._siblings, layer._place_among_siblings = siblings, place


def _leave_checkpoint_file(model: nn.Module) -> None:
    """A loader may map a file as a whole, and one parameter in it would keep all of it resident."""
    for parameter in model.parameters():
        if type(parameter) is nn.Parameter and parameter.is_cpu and not parameter.is_sparse:
            storage = parameter.untyped_storage()
            if not storage.resizable() and not storage.is_shared():
                parameter.data = parameter.data.clone()


def _release_free_memory() -> None:
    """glibc keeps what the floats took for itself, since packed weights now lie between them."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(ctypes.c_size_t(0))
