"""The models, their text, and the ways to quantize them."""

import copy
import warnings
from pydoc_data.topics import topics

import qfuse.torch
import torch
import transformers
from torch import Tensor, nn

BERT = "google-bert/bert-base-uncased"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def load(name: str, kind: str = "AutoModel") -> nn.Module:
    return getattr(transformers, kind).from_pretrained(name, dtype=torch.float32).eval()


def paragraphs() -> list[str]:
    """The prose of the Python language reference, which needs no data set."""
    blocks = (block for _, text in sorted(topics.items()) for block in text.split("\n\n"))
    prose = (" ".join(b.split()) for b in blocks if len(b) > 150 and b[0].isalpha())
    return list(dict.fromkeys(text for text in prose if text.endswith(".")))


def passages(name: str, count: int, length: int) -> Tensor:
    """Runs of tokens from all over that text."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    each = tokenizer(paragraphs(), add_special_tokens=False).input_ids
    tokens = torch.tensor([token for paragraph in each for token in paragraph])
    runs = tokens.unfold(0, length, length)
    runs = runs[:: len(runs) // count][:count].clone()
    if tokenizer.cls_token_id is not None:
        runs[:, 0], runs[:, -1] = tokenizer.cls_token_id, tokenizer.sep_token_id
    return runs


def with_qfuse(model: nn.Module, **options: object) -> nn.Module:
    return qfuse.torch.quantize(copy.deepcopy(model), **options)  # type: ignore[arg-type]


def with_quantize_dynamic(model: nn.Module, engine: str, per_channel: bool = False) -> nn.Module:
    torch.backends.quantized.engine = engine
    tools = torch.ao.quantization
    config = tools.per_channel_dynamic_qconfig if per_channel else tools.default_dynamic_qconfig
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It is deprecated.
        return tools.quantize_dynamic(model, {nn.Linear: config})


def with_q4_0(model: nn.Module) -> nn.Module:
    """GGUF's rounding, in float, for just the layers that qfuse gives 4 bits."""
    model = copy.deepcopy(model)
    for name, bits in qfuse.torch.report(with_qfuse(model, bits=4)).quantized.items():
        if bits == 4:
            blocks = model.get_submodule(name).weight.view(-1, 32)
            scales = blocks.gather(1, blocks.abs().argmax(1, keepdim=True)) / -8
            codes = (blocks / scales).nan_to_num(0).round().clamp(-8, 7)
            blocks.copy_(codes * scales.half())
    return model
