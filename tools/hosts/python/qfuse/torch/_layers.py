"""The modules that take the place of float ones. quantize() makes them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from qfuse._errors import Error, InvalidArgumentError
from qfuse.torch import _operators
from qfuse.torch._host import is_watched
from qfuse.torch._moves import Move, MoveCheck, type_after
from qfuse.torch._products import Packed, multiply_by_codes
from qfuse.torch._sharing import LEAST_SHARED_ELEMENTS, SharedInput
from qfuse.torch._stand_in import StandIn, refuse_write
from qfuse.torch._weights import Weights, saved_tensor


class QuantizedLayer(MoveCheck):
    """It has no parameters or buffers, and saves and loads its weights itself.

    Attributes:
        bits: Of each weight.
        dtype: The type that `weight` and `bias` have, which follows Module.to().
    """

    def __init__(self, shape: tuple[int, int], bits: int, dtype: torch.dtype, saves: bool) -> None:
        super().__init__()
        self.bits, self.dtype = bits, dtype
        self._shape, self._saves_weights = shape, saves

    def _current_weights(self) -> Weights:
        raise NotImplementedError

    def _current_bias(self) -> Tensor | None:
        raise NotImplementedError

    def _replace(self, weights: Weights | None, bias: Tensor | None) -> None:
        raise NotImplementedError

    @property
    def weight(self) -> Tensor:
        """The dequantized weights, which are read-only and are computed for each use."""
        return StandIn.of(
            "weight", self._shape, self.dtype, lambda: self._current_weights().dequantized()
        )

    @property
    def bias(self) -> Tensor | None:
        """It is read-only."""
        if (bias := self._current_bias()) is None:
            return None
        return StandIn.of("bias", self._shape[:1], self.dtype, lambda: bias.clone())

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("weight", "bias"):
            raise refuse_write(name)
        super().__setattr__(name, value)

    def _apply(self, fn: Move, recurse: bool = True) -> QuantizedLayer:
        self.dtype = type_after(fn, self.dtype)
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, _: bool) -> None:
        state = self._current_weights().state() if self._saves_weights else {}
        if (bias := self._current_bias()) is not None:
            state["bias"] = bias.clone()
        destination.update({prefix + key: tensor for key, tensor in state.items()})

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: object,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        state = {k.removeprefix(prefix): v for k, v in state_dict.items() if k.startswith(prefix)}
        bias = self._current_bias()
        weight_keys = Weights.keys(self.bits) if self._saves_weights else []
        keys = weight_keys + ([] if bias is None else ["bias"])
        missing_keys += [prefix + key for key in keys if key not in state]
        unexpected_keys += [prefix + key for key in state if key not in keys]
        try:
            if "weight" in state:
                message = "weight is in float; load such a state first, and then quantize"
                raise InvalidArgumentError(message, "weight")
            weights = None
            # Codes without their scales would be garbage, so they load together or not at all.
            if any(key in state for key in weight_keys):
                weights = Weights.from_state(state, self.bits, *self._shape)
            if loads_bias := bias is not None and "bias" in state:
                bias = saved_tensor(state, "bias", torch.float32, self._shape[:1])
            if weights is not None or loads_bias:
                self._replace(weights, bias)
        except Error as error:
            error_msgs.append(f"{prefix}{error}")


class QuantizedLinear(QuantizedLayer):
    """Replaces nn.Linear, or the Conv1D of transformers, whose `weight` is `transposed`."""

    def __init__(self, packed: Packed, dtype: torch.dtype, transposed: bool) -> None:
        super().__init__((packed.columns, packed.depth), packed.bits, dtype, saves=True)
        self.out_features, self.in_features = self._shape
        self.input_granularity = packed.granularity
        if transposed:
            self.nf, self.nx = self._shape
        self._packed, self._transposed = packed, transposed
        self._siblings: SharedInput | None = None
        self._place_among_siblings = 0

    def forward(self, input: Tensor) -> Tensor:
        if is_watched(input):
            return _operators.linear(input, self._packed)
        if self._siblings is not None and input.numel() >= LEAST_SHARED_ELEMENTS:
            return self._siblings.multiply(input, self._packed, self._place_among_siblings)
        return self._packed.multiply(input)

    @property
    def weight(self) -> Tensor:
        """The dequantized weights, which are read-only and are computed for each use."""
        packed = self._packed
        if self._transposed:
            shape = self._shape[::-1]
            return StandIn.of(
                "weight", shape, self.dtype, lambda: _operators.dequantize(packed).t()
            )
        return StandIn.of("weight", self._shape, self.dtype, lambda: _operators.dequantize(packed))

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self._packed.bias is not None}, bits={self.bits}"
        )

    def _current_weights(self) -> Weights:
        return self._packed.weights()

    def _current_bias(self) -> Tensor | None:
        return self._packed.bias

    def _replace(self, weights: Weights | None, bias: Tensor | None) -> None:
        old = self._packed
        self._packed = Packed(weights or old.weights(), bias, old.granularity, old.name)


@dataclass(eq=False)
class Tie:
    """8-bit weights that several layers read in place. One of those saves and loads them."""

    weights: Weights


class _TiedLayer(QuantizedLayer):
    def __init__(self, tie: Tie, bias: Tensor | None, dtype: torch.dtype, saves: bool) -> None:
        super().__init__(tuple(tie.weights.codes.shape), 8, dtype, saves)
        self._tie, self._float_bias = tie, bias

    def extra_repr(self) -> str:
        return f"weight={list(self._shape)}, bits={self.bits}"

    def _current_weights(self) -> Weights:
        return self._tie.weights

    def _current_bias(self) -> Tensor | None:
        return self._float_bias

    def _replace(self, weights: Weights | None, bias: Tensor | None) -> None:
        self._tie.weights, self._float_bias = weights or self._tie.weights, bias


class TiedLinear(_TiedLayer):
    """Replaces an nn.Linear that shares its weight, as a language model's head often does."""

    def __init__(self, tie: Tie, bias: Tensor | None, dtype: torch.dtype, saves: bool) -> None:
        super().__init__(tie, bias, dtype, saves)
        self.out_features, self.in_features = self._shape

    def forward(self, input: Tensor) -> Tensor:
        weights = self._tie.weights
        if is_watched(input):
            return _operators.tied_linear(input, weights, self._float_bias)
        return multiply_by_codes(input, weights.codes, weights.scales, self._float_bias)


class TiedEmbedding(_TiedLayer):
    """Replaces an nn.Embedding that shares its weight with a TiedLinear."""

    def __init__(self, tie: Tie, padding_idx: int | None, dtype: torch.dtype, saves: bool) -> None:
        super().__init__(tie, None, dtype, saves)
        self.num_embeddings, self.embedding_dim = self._shape
        self.padding_idx = padding_idx

    def forward(self, input: Tensor) -> Tensor:
        weights = self._tie.weights
        scales = nn.functional.embedding(input, weights.scales[:, None])
        return (nn.functional.embedding(input, weights.codes) * scales).to(self.dtype)
