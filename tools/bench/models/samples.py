"""Real inputs that need no data set: scikit-image's photographs, Python's manual and speech."""

import json
import re
from importlib.metadata import distribution
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from contenders import Feed
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from PIL import Image
from vision_graphs import IMAGE_SIZE

CALIBRATION_PHOTOGRAPHS = (
    "astronaut.png",
    "brick.png",
    "coins.png",
    "grass.png",
    "hubble_deep_field.jpg",
    "motorcycle_left.png",
    "retina.jpg",
)
TEST_PHOTOGRAPHS = (
    "chelsea.png",
    "coffee.png",
    "rocket.jpg",
    "camera.png",
    "clock_motion.png",
    "gravel.png",
    "ihc.png",
    "moon.png",
)
# In the phonetic alphabet that Piper and Kokoro read.
SPOKEN_SENTENCES = (
    "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ.",  # noqa: RUF001
    "ɡˈʊd mˈɔːɹnɪŋ, fɹˈɛnd.",  # noqa: RUF001
    "ðə tɹˈeɪn lˈiːvz æt nˈuːn.",  # noqa: RUF001
)
PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


def crops(names: tuple[str, ...], size: int = IMAGE_SIZE) -> list[NDArray[np.float32]]:
    """The centre and the four corners of each photograph, as normalized NCHW images."""
    images = []
    for name in names:
        # Only the package's files are used, so its dependencies need not be installed.
        path = distribution("scikit-image").locate_file(f"skimage/data/{name}")
        photograph = Image.open(str(path)).convert("RGB")
        zoom = size * 256 / IMAGE_SIZE / min(photograph.size)
        width, height = (round(side * zoom) for side in photograph.size)
        pixels = np.asarray(photograph.resize((width, height)), np.float32) / 255
        planes = ((pixels - IMAGENET_MEAN) / IMAGENET_DEVIATION).transpose(2, 0, 1)
        for down, right in ((0.5, 0.5), (0, 0), (0, 1), (1, 0), (1, 1)):
            top, left = int(down * (height - size)), int(right * (width - size))
            crop = planes[None, :, top : top + size, left : left + size]
            images.append(np.ascontiguousarray(crop, np.float32))
    return images


def sentences(count: int) -> list[str]:
    """Sentences of plain prose from all over the Python language reference."""
    prose = re.compile(r"[A-Z][a-z]*,? [\w\s,;:()'\u2019\"-]{15,400}\.")
    found = dict.fromkeys(
        sentence
        for _, text in sorted(topics.items())
        for paragraph in text.split("\n\n")
        for sentence in re.split(r"(?<=\.) (?=[A-Z])", " ".join(paragraph.split()))
        if prose.fullmatch(sentence)
    )
    return list(found)[:: len(found) // count][:count]


def passages(count: int, words: int) -> list[str]:
    """Runs of such sentences, each with so many words, and thus at least as many tokens."""
    text = " ".join(sentences(600)).split()
    starts = np.linspace(0, len(text) - words, count, dtype=int)
    return [" ".join(text[start : start + words]) for start in starts]


def piper_voice() -> tuple[Path, int, list[Feed]]:
    """Piper's float model, its sample rate, and the inputs on which it says SPOKEN_SENTENCES."""
    repository, name = PIPER
    settings = json.loads(Path(hf_hub_download(repository, f"{name}.json")).read_bytes())
    feeds: list[Feed] = []
    for phonemes in SPOKEN_SENTENCES:
        ids = [settings["phoneme_id_map"][sign] for sign in "_".join(f"^{phonemes}$")]
        feeds.append(
            {
                "input": np.array(ids, np.int64).reshape(1, -1),
                "input_lengths": np.array([len(ids)], np.int64),
                "scales": np.array([0, 1, 0], np.float32),  # No noise, and the usual pace.
            }
        )
    return Path(hf_hub_download(repository, name)), settings["audio"]["sample_rate"], feeds
