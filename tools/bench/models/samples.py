"""Real inputs that need no data set: scikit-image's photographs and Python's own manual."""

import re
from importlib.metadata import distribution
from pydoc_data.topics import topics

import numpy as np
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
IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


def crops(names: tuple[str, ...]) -> list[NDArray[np.float32]]:
    """The centre and the four corners of each photograph, as normalized NCHW images."""
    images = []
    for name in names:
        # Only the package's files are used, so its dependencies need not be installed.
        path = distribution("scikit-image").locate_file(f"skimage/data/{name}")
        photograph = Image.open(str(path)).convert("RGB")
        zoom = 256 / min(photograph.size)
        width, height = (round(side * zoom) for side in photograph.size)
        pixels = np.asarray(photograph.resize((width, height)), np.float32) / 255
        planes = ((pixels - IMAGENET_MEAN) / IMAGENET_DEVIATION).transpose(2, 0, 1)
        for down, right in ((0.5, 0.5), (0, 0), (0, 1), (1, 0), (1, 1)):
            top, left = int(down * (height - IMAGE_SIZE)), int(right * (width - IMAGE_SIZE))
            crop = planes[None, :, top : top + IMAGE_SIZE, left : left + IMAGE_SIZE]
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
