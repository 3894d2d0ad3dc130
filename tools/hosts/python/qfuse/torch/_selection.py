"""Which layers can be quantized, and which of them share their weights."""

import sys
from collections import defaultdict
from collections.abc import Callable

from torch import Tensor, nn

from qfuse.torch._host import FLOAT_TYPES
from qfuse.torch._moves import MoveCheck

Filter = Callable[[str, nn.Module], bool]

# Below any of these, quantizing the input and calling qfuse cost about what int8 saves, or more.
LEAST_FEATURES = 32
LEAST_WEIGHTS = 64 * 64


def _linear_types() -> tuple[type, ...]:
    # A model cannot hold a Conv1D unless transformers has been imported.
    utilities = sys.modules.get("transformers.pytorch_utils")
    return (nn.Linear, utilities.Conv1D) if utilities else (nn.Linear,)


def is_conv1d(layer: nn.Module) -> bool:
    return isinstance(layer, _linear_types()[1:])


def _why_not_replaceable(layer: nn.Module) -> str | None:
    if type(layer) not in (*_linear_types(), nn.Embedding):
        return f"it is a {type(layer).__name__}, which may use its weight in a way of its own"
    if layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer):
        return "it has hooks, or a forward() of its own"
    has_children = any(type(child) is not MoveCheck for child in layer.children())
    if has_children or layer._buffers or not set(layer._parameters) <= {"weight", "bias"}:
        return "it holds more than a weight and a bias"
    if getattr(layer, "max_norm", None) is not None:
        return "its max_norm changes the weight"
    for name in ("weight", "bias"):
        if (tensor := getattr(layer, name, None)) is None:
            continue
        if type(tensor) is not nn.Parameter or tensor.is_sparse:
            return f"its {name} is no plain parameter"
        if not tensor.is_cpu:
            return f"its {name} is on {tensor.device}, not on the CPU"
        if tensor.dtype not in FLOAT_TYPES:
            return f"its {name} is {tensor.dtype}, not float32, bfloat16 or float16"
        if tensor.numel() > 0 and not all(end.isfinite() for end in tensor.detach().aminmax()):
            return f"its {name} has a NaN or an infinity"
    if min(layer.weight.shape) < LEAST_FEATURES or layer.weight.numel() < LEAST_WEIGHTS:
        return "it is too small to run faster"
    return None


def _address(tensor: Tensor) -> int:
    has_memory = type(tensor) is nn.Parameter and tensor.is_cpu and not tensor.is_sparse
    return int(tensor.data_ptr()) if has_memory and tensor.numel() > 0 else id(tensor)


def select(model: nn.Module, filter: Filter | None) -> tuple[list[list[str]], dict[str, str]]:
    """Names the layers to quantize, in groups that share a weight, and says why others stay."""
    modules = dict(model.named_modules())
    owners = defaultdict(list)
    for name, module in modules.items():
        for key, parameter in module.named_parameters(recurse=False):
            owners[_address(parameter)].append((name, key))

    linears = [name for name, module in modules.items() if isinstance(module, _linear_types())]
    reasons = {}
    for name in linears:
        if filter is not None and not filter(name, modules[name]):
            reasons[name] = "the filter left it out"
        elif reason := _why_not_replaceable(modules[name]):
            reasons[name] = reason

    for name, module in modules.items():
        stacks = [each for each in module.parameters(recurse=False) if each.dim() == 3]
        if stacks and "Expert" in type(module).__name__:
            reasons[name] = "its experts are a stack of matrices, and no linear layers"

    def can_share(layer: nn.Module, name: str, key: str) -> bool:
        other = modules[name]
        return (
            key == "weight"
            and name not in reasons
            and not (is_conv1d(layer) or is_conv1d(other) or _why_not_replaceable(other))
            and other.weight.is_set_to(layer.weight)
        )

    groups = {}
    for name in [name for name in linears if name not in reasons]:
        layer = modules[name]
        sharers = owners[_address(layer.weight)]
        for other, key in sharers:
            if other != name and not can_share(layer, other, key):
                reasons[name] = f"its weight is tied to {other}.{key}, which stays in float"
                break
        else:
            groups[sharers[0]] = [other for other, _ in sharers]
    return list(groups.values()), reasons
