"""qfuse's attention as an attention implementation of transformers."""

import sys
from typing import Any

import torch
from torch import Tensor, nn

from qfuse._attention import attention
from qfuse._errors import InvalidArgumentError, UnsupportedError
from qfuse.torch._host import CONTEXT, follow_thread_count, is_watched, lend

NAME = "qfuse"
# Keywords with which "sdpa" does more than plain attention, in some release of transformers.
_LEFT_TO_SDPA = frozenset(("position_bias", "softcap", "head_mask", "cache"))


def register_attention() -> None:
    """Makes "qfuse" known to transformers as an `attn_implementation`. quantize() does so too."""
    from transformers import AttentionInterface, AttentionMaskInterface

    AttentionInterface.register(NAME, _attend)
    AttentionMaskInterface.register(NAME, AttentionMaskInterface()["sdpa"])


class Registration:
    """Registers the attention again in a process that unpickles its model."""

    def __init__(self) -> None:
        register_attention()

    def __reduce__(self) -> tuple[Any, ...]:
        return Registration, ()


def switch_attention(model: nn.Module) -> None:
    """Switches each model of transformers within `model` that uses "sdpa" in all of its parts."""
    if (utilities := sys.modules.get("transformers.modeling_utils")) is None:
        return
    if not isinstance(model, utilities.PreTrainedModel):
        for child in model.children():
            switch_attention(child)
    elif all(_can_switch(m) for m in model.modules() if isinstance(m, utilities.PreTrainedModel)):
        model._qfuse_attention = Registration()
        model.set_attn_implementation(NAME)


def _can_switch(model: nn.Module) -> bool:
    # Older models, and older releases, choose their attention when they are made.
    can_set = getattr(model, "_can_set_attn_implementation", None)
    return bool(model.config._attn_implementation in ("sdpa", NAME) and can_set and can_set())


def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """It means what "sdpa" means, and leaves to that the calls that qfuse cannot take."""
    if options.get("s_aux") is not None:
        message = "s_aux is given, but qfuse has no attention sinks; use the implementation 'eager'"
        raise UnsupportedError(message, "s_aux")
    tensors = (query, key, value, *([] if attention_mask is None else [attention_mask]))
    if not (
        any(map(is_watched, tensors))
        or dropout
        or not query.is_cpu
        or options.get("output_attentions")
        or any(options[name] is not None for name in _LEFT_TO_SDPA.intersection(options))
    ):
        causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        try:
            return _run(query, key, value, attention_mask, scaling, bool(causal)), None
        except (InvalidArgumentError, UnsupportedError):
            pass  # As for float64, or for keys that broadcast along the batch.
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    options |= {"dropout": dropout, "scaling": scaling, "is_causal": is_causal}
    output, _ = sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    return output, None


def _run(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    scale: float | None,
    causal: bool,
) -> Tensor:
    batch, heads, tokens, _ = query.shape
    output = query.new_empty((batch, tokens, heads, value.shape[-1]))
    masking: dict[str, Any] = {}
    if mask is not None and mask.dtype == torch.bool:
        masking = {"mask": lend(mask.view(torch.uint8))}
    elif mask is not None:
        masking = {"bias": lend(mask)}
    elif causal and tokens > 1:
        masking = {"causal": True, "query_offsets": 0}
    follow_thread_count()
    out = lend(output.transpose(1, 2))
    attention(lend(query), lend(key), lend(value), scale=scale, out=out, context=CONTEXT, **masking)
    return output
