"""The perplexity of language models, and the error of sentence embeddings."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
import transformers
from torch import Tensor, nn

from .contenders import (
    BERT,
    MINILM,
    SMOLLM2,
    load,
    paragraphs,
    passages,
    with_q4_0,
    with_qfuse,
    with_quantize_dynamic,
)

PASSAGE_TOKENS = 256
MASK_EVERY = 7
WAYS: dict[str, Callable[[nn.Module], nn.Module]] = {
    "Float": lambda model: model,
    "quantize_dynamic": partial(with_quantize_dynamic, engine="x86", per_channel=True),
    "8 bits": with_qfuse,
    "8 bits, input per block": partial(with_qfuse, input_granularity="block"),
    "4 bits": partial(with_qfuse, bits=4),
    "Q4_0": with_q4_0,
}


def perplexity(model: nn.Module, tokens: Tensor, mask_token: int | None) -> float:
    """Of each next token, or of those that `mask_token` hides."""
    losses = []
    for passage in tokens.split(1):
        given, labels = passage, passage
        if mask_token is not None:
            hidden = torch.arange(PASSAGE_TOKENS) % MASK_EVERY == 1
            given, labels = passage.masked_fill(hidden, mask_token), passage.where(hidden, -100)
        losses.append(model(given, labels=labels).loss)
    return float(torch.stack(losses).mean().exp())


def accuracy_row(name: str, count: int) -> Iterator[str]:
    """A cell for each of WAYS."""
    if name == "minilm":
        from sentence_transformers import SentenceTransformer

        yield "MiniLM, mean error of an embedding"
        model = SentenceTransformer(MINILM, device="cpu")
        texts = paragraphs()[: 4 * count]
        exact = model.encode(texts, convert_to_tensor=True)
        for way in WAYS.values():
            errors = way(model).encode(texts, convert_to_tensor=True) - exact
            yield f"{(errors.norm(dim=1) / exact.norm(dim=1)).mean():.1%}"
        return
    yield "BERT-base, perplexity" if name == "bert" else "SmolLM2-135M, perplexity"
    if name == "bert":
        model, tokens = load(BERT, "AutoModelForMaskedLM"), passages(BERT, count, PASSAGE_TOKENS)
        mask_token = transformers.AutoTokenizer.from_pretrained(BERT).mask_token_id
    else:
        model = load(SMOLLM2, "AutoModelForCausalLM")
        tokens, mask_token = passages(SMOLLM2, count, PASSAGE_TOKENS), None
    for way in WAYS.values():
        yield f"{perplexity(way(model), tokens, mask_token):.2f}"
