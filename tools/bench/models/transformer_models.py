"""The transformers of the comparison, as their publishers or the usual exporters write them."""

import json
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import samples
from contenders import Feed, bound, session_options
from huggingface_hub import hf_hub_download
from model import Model, kept
from numpy.typing import NDArray
from onnxruntime.quantization import quantize_dynamic
from quantization import quantize_static, quantize_to_four_bits
from tokenizers import Tokenizer

MINILM = "Xenova/all-MiniLM-L6-v2"
SENTENCES = 100
PASSAGES = 4
SHORT_LENGTHS = (4, 8, 12, 16)
# Whisper hears 30 seconds at 16 kHz, in overlapping frames.
WHISPER_RATE, WHISPER_SAMPLES, WHISPER_FRAME, WHISPER_HOP = 16_000, 480_000, 400, 160
# Start of transcript, English, transcribe, no timestamps.
WHISPER_PROMPT = (50258, 50259, 50359, 50363)
WHISPER_STEPS = 8
SMOLLM2_CAPACITY = 2048

Lengths = tuple[int, ...] | None


def _exported(name: str, folder: Path) -> Path:
    script = Path(__file__).with_name("export")
    return kept(folder / name, lambda path: subprocess.run([script, name, path], check=True))


def _plain_session(file: Path) -> ort.InferenceSession:
    return ort.InferenceSession(file, session_options(0), ["CPUExecutionProvider"])


def _encoder_of(file: str | Path) -> Callable[[str], list[int]]:
    tokenizer = Tokenizer.from_file(str(file))
    tokenizer.padding = tokenizer.truncation = None  # Each text keeps its own length.
    encoder = tokenizer.compile()
    return lambda text: list(encoder.encode(text).ids)


def _text_model(source: Path, file: Path, tokenizer: str | Path, lengths: Lengths) -> Model:
    """On passages that are cut to those lengths, or else on whole sentences."""
    encode = _encoder_of(tokenizer)
    if lengths is None:
        texts = [encode(sentence) for sentence in samples.sentences(SENTENCES)]
    else:
        count = PASSAGES if len(lengths) == 1 else SENTENCES
        texts = [encode(passage) for passage in samples.passages(count, max(lengths))]
        texts = [[*ids[: lengths[i % len(lengths)] - 1], ids[-1]] for i, ids in enumerate(texts)]
    names = [each.name for each in onnx.load(file).graph.input]
    feeds = []
    for text in texts:
        ids = np.array([text], np.int64)
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        feeds.append({name: feed.get(name, np.zeros_like(ids)) for name in names})
    return Model(source, file, feeds, feeds[::9], lambda tokens: tokens[0].mean(axis=0))


def _minilm(accuracy_level: int | None, lengths: Lengths, folder: Path) -> Model:
    """As published, or in MatMulNBits with an accuracy level."""
    source = Path(hf_hub_download(MINILM, "onnx/model.onnx"))
    if accuracy_level is None:
        file = Path(hf_hub_download(MINILM, "onnx/model_quantized.onnx"))
    else:
        file = kept(
            folder / f"minilm.4bit.level{accuracy_level}.onnx",
            lambda path: onnx.save(quantize_to_four_bits(onnx.load(source), accuracy_level), path),
        )
    return _text_model(source, file, hf_hub_download(MINILM, "tokenizer.json"), lengths)


def _optimize_and_quantize(source: Path, path: Path) -> None:
    from onnxruntime.transformers.optimizer import optimize_model  # It is slow to import.

    with tempfile.TemporaryDirectory() as folder:
        fused = f"{folder}/fused.onnx"
        optimize_model(str(source), "bert", opt_level=0).save_model_to_file(fused)
        quantize_dynamic(fused, path, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})


DYNAMIC_FORMS: dict[str, Callable[[Path, Path], object]] = {
    "int8": quantize_dynamic,
    "per-channel": partial(quantize_dynamic, per_channel=True),
    "optimized": _optimize_and_quantize,
}


def _text_encoder(name: str, form: str, lengths: Lengths, folder: Path) -> Model:
    source = _exported(name, folder) / "model.onnx"
    file = kept(folder / f"{name}.{form}.onnx", partial(DYNAMIC_FORMS[form], source))
    return _text_model(source, file, source.with_name("tokenizer.json"), lengths)


def _whisper_features(exported: Path) -> NDArray[np.float32]:
    """The log-mel spectrogram of the sentences that Piper speaks, one after another."""
    voice, rate, feeds = samples.piper_voice()
    session = _plain_session(voice)
    speech = np.concatenate([session.run(None, feed)[0].ravel() for feed in feeds])
    times = np.arange(WHISPER_SAMPLES + WHISPER_FRAME - WHISPER_HOP) * rate / WHISPER_RATE
    audio = np.interp(times, np.arange(speech.size), speech, right=0)
    frames = np.lib.stride_tricks.sliding_window_view(audio, WHISPER_FRAME)[::WHISPER_HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(WHISPER_FRAME))) ** 2
    mel = np.log10(np.maximum(power @ np.load(exported / "mel_filters.npy"), 1e-10)).T
    return np.ascontiguousarray((np.maximum(mel, mel.max() - 8) + 4)[None] / 4, np.float32)


def _whisper_files(part: str, folder: Path) -> tuple[Path, Path, Feed]:
    exported = _exported("whisper", folder)
    source = exported / f"{part}.onnx"
    file = kept(
        folder / f"whisper.{part}.int8.onnx",
        lambda path: quantize_dynamic(source, path, extra_options={"EnableSubgraph": True}),
    )
    heard = kept(folder / "whisper.npy", lambda path: np.save(path, _whisper_features(exported)))
    return source, file, {"input_features": np.load(heard)}


def _whisper_encoder(folder: Path) -> Model:
    source, file, feed = _whisper_files("encoder_model", folder)
    return Model(source, file, [feed], [feed], np.ravel)


def _whisper_step(folder: Path) -> Model:
    """The steps of the float model's greedy transcript that follow its prompt."""
    source, file, heard = _whisper_files("decoder_model_merged", folder)
    (states,) = _plain_session(source.with_name("encoder_model.onnx")).run(None, heard)
    decoder = _plain_session(source)
    feed: Feed = {
        "input_ids": np.array([WHISPER_PROMPT], np.int64),
        "encoder_hidden_states": states,
        "use_cache_branch": np.array([False]),
        "cache_position": np.arange(len(WHISPER_PROMPT)),
    }
    empty = np.zeros((1, 6, 0, 64), np.float32)
    feed = {each.name: feed.get(each.name, empty) for each in decoder.get_inputs()}
    feeds: list[Feed] = []
    for step in range(WHISPER_STEPS):
        logits, *caches = decoder.run(None, feed)
        changes = {
            "input_ids": logits[:, -1:].argmax(axis=2),
            "use_cache_branch": np.array([True]),
            "cache_position": np.array([len(WHISPER_PROMPT) + step]),
        }
        for output, cache in zip(decoder.get_outputs()[1:], caches, strict=True):
            if step == 0 or ".decoder." in output.name:
                changes[output.name.replace("present", "past_key_values")] = cache
        feed = {name: changes.get(name, array) for name, array in feed.items()}
        feeds.append(feed)
    return Model(source, file, feeds, feeds[::2], np.ravel)


def _smollm2(cached: int, tokens: int, folder: Path) -> Model:
    """`tokens` more after those `cached`, in buffers that have room for them."""
    source, file = (_exported(f"smollm2-{form}", folder) for form in ("float", "4bit"))
    decoder = json.loads((file / "genai_config.json").read_bytes())["model"]["decoder"]
    ids = _encoder_of(file / "tokenizer.json")(samples.passages(1, cached + tokens)[0])
    shape = (1, decoder["num_key_value_heads"], SMOLLM2_CAPACITY, decoder["head_size"])
    caches = {
        f"past_key_values.{layer}.{kind}": np.zeros(shape, np.float32)
        for layer in range(decoder["num_hidden_layers"])
        for kind in ("key", "value")
    }

    def feed(begin: int, end: int) -> Feed:
        mask = np.ones((1, end), np.int64)
        return {"input_ids": np.array([ids[begin:end]], np.int64), "attention_mask": mask, **caches}

    def fill_caches(path: Path) -> None:
        bound(_plain_session(source / "model.onnx"), feed(0, cached))()
        np.savez(path, **caches)

    if cached > 0:
        caches = dict(np.load(kept(folder / f"smollm2.{cached}.npz", fill_caches)))
    feeds = [feed(cached, cached + tokens)]
    if tokens == 1:  # The error of one token varies too much, so others take its place in turn.
        feeds += [feeds[0] | {"input_ids": np.array([[each]], np.int64)} for each in ids[-31:]]
    return Model(source / "model.onnx", file / "model.onnx", feeds, feeds[:1], np.ravel)


def _image_model(name: str, side: int, folder: Path) -> Model:
    source = _exported(name, folder) / "model.onnx"

    def feeds(photographs: tuple[str, ...]) -> list[Feed]:
        return [{"image": crop} for crop in samples.crops(photographs, side)[::5]]

    def quantize(path: Path) -> None:
        onnx.save(quantize_static(onnx.load(source), feeds(samples.CALIBRATION_PHOTOGRAPHS)), path)

    tested = feeds(samples.TEST_PHOTOGRAPHS)
    return Model(source, kept(folder / f"{name}.int8.onnx", quantize), tested, tested[:1], np.ravel)


TRANSFORMERS: dict[str, Callable[[Path], Model]] = {
    "minilm": partial(_minilm, None, None),
    "minilm-short": partial(_minilm, None, SHORT_LENGTHS),
    "minilm-512": partial(_minilm, None, (512,)),
    "minilm-4bit": partial(_minilm, 0, None),
    "minilm-4bit-level4": partial(_minilm, 4, None),
    "distilbert-short": partial(_text_encoder, "distilbert", "int8", SHORT_LENGTHS),
    "bert-512": partial(_text_encoder, "bert", "int8", (512,)),
    "bert-optimized-512": partial(_text_encoder, "bert", "optimized", (512,)),
    "bert-per-channel-128": partial(_text_encoder, "bert", "per-channel", (128,)),
    "whisper-encoder": _whisper_encoder,
    "whisper-step": _whisper_step,
    "smollm2-prompt": partial(_smollm2, 0, 512),
    "smollm2-token": partial(_smollm2, 1500, 1),
    "dinov2": partial(_image_model, "dinov2", 224),
    "convnext-seeded": partial(_image_model, "convnext-seeded", 224),
    "segformer-seeded": partial(_image_model, "segformer-seeded", 512),
}
