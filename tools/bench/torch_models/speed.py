"""Times whole models and single calls. The contenders take turns in one process."""

from collections.abc import Callable, Iterator
from functools import partial
from inspect import signature
from statistics import median
from time import perf_counter

import qfuse.torch
import torch
from comparison.timing import time_calls
from torch import Tensor, nn

from .contenders import (
    BERT,
    MINILM,
    SMOLLM2,
    load,
    paragraphs,
    passages,
    with_qfuse,
    with_quantize_dynamic,
)

# Does some work with a model, and gives the seconds that it took.
Work = Callable[[nn.Module], float]
LEAST_ROUNDS = 5
CACHED_TOKENS, NEW_TOKENS = 32, 5


def seconds_of(call: Callable[[], object]) -> float:
    start = perf_counter()
    call()
    return perf_counter() - start


def forward(tokens: Tensor, **options: int) -> Work:
    return lambda model: seconds_of(lambda: model(tokens, **options))


def next_token(prompt: Tensor) -> Work:
    def work(model: nn.Module) -> float:
        _, cache = model(prompt, logits_to_keep=1, return_dict=False)
        # Later releases of transformers have renamed it.
        keyword = "cache" if "cache" in signature(model.forward).parameters else "past_key_values"
        step = partial(model, prompt[:, :1], **{keyword: cache})
        return median(seconds_of(step) for _ in range(NEW_TOKENS))

    return work


def cases_of(name: str) -> tuple[nn.Module, dict[str, Work]]:
    if name == "bert":
        return load(BERT), {
            f"BERT-base, {n} tokens": forward(passages(BERT, 1, n)) for n in (128, 512)
        }
    if name == "smollm2":
        prompt = passages(SMOLLM2, 1, 256)
        return load(SMOLLM2, "AutoModelForCausalLM"), {
            "SmolLM2-135M, a prompt of 256": forward(prompt, logits_to_keep=1),
            "SmolLM2-135M, each token": next_token(prompt[:, :CACHED_TOKENS]),
        }
    from sentence_transformers import SentenceTransformer

    texts = paragraphs()[:32]
    return SentenceTransformer(MINILM, device="cpu"), {
        "MiniLM, 32 paragraphs": lambda model: seconds_of(lambda: model.encode(texts))
    }


def in_turns(models: dict[str, nn.Module], work: Work, seconds: float) -> list[dict[str, float]]:
    """Each round has a time for each model. A first one, which warms up, is left out."""
    order = list(models)
    rounds: list[dict[str, float]] = []
    end = perf_counter() + seconds
    while len(rounds) <= LEAST_ROUNDS or perf_counter() < end:
        rounds.append({name: work(models[name]) for name in order})
        order.append(order.pop(0))
    return rounds[1:]


def model_rows(
    name: str, engines: list[str], threads: list[int], seconds: float
) -> Iterator[list[str]]:
    model, cases = cases_of(name)
    models = {"8": with_qfuse(model), "4": with_qfuse(model, bits=4)}
    models |= {engine: with_quantize_dynamic(model, engine) for engine in engines}
    for case, work in cases.items():
        for count in threads:
            torch.set_num_threads(count)
            floats = min(work(model) for _ in range(2))
            rounds = in_turns(models, work, seconds)
            times = {name: median(times[name] for times in rounds) for name in models}
            peer = min(engines, key=times.__getitem__)
            yield [
                *(case, str(count), peer),
                *(f"{time * 1e3:.1f}" for time in (floats, times[peer], times["8"], times["4"])),
                *(f"{median(t[peer] / t[bits] for t in rounds):.2f}" for bits in "84"),
            ]


def call_microseconds() -> list[float]:
    """Of nn.Linear, and of qfuse with 8 and 4 bits, for one row on the smallest layer."""
    linear, row = nn.Linear(64, 64), torch.randn(1, 64)
    layers = [linear, qfuse.torch.quantize(linear), qfuse.torch.quantize(linear, bits=4)]
    rounds = [[time_calls(partial(layer, row), 0.02) for layer in layers] for _ in range(15)]
    return [median(times) * 1e6 for times in zip(*rounds, strict=True)]
