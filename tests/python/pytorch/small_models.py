"""Models with random weights, and references in PyTorch alone."""

import subprocess
import sys
from pathlib import Path

import torch
from torch import nn


def perceptron():
    # No size is a multiple of a block or of a panel.
    return nn.Sequential(nn.Linear(70, 83), nn.LayerNorm(83), nn.Linear(83, 50, bias=False)).eval()


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(101, 70)
        self.hidden = nn.Linear(70, 70)
        self.head = nn.Linear(70, 101)
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        return self.head(self.hidden(self.embedding(tokens)).relu())


def error(actual, expected):
    """The largest relative error of a row."""
    assert actual.shape == expected.shape
    difference = actual.double() - expected.double()
    return float((difference.norm(dim=-1) / expected.double().norm(dim=-1)).max())


def weights_in(state, prefix=""):
    """The matrix that a layer's entries stand for, as docs/reference/formats.md says."""
    version, bits, depth = state[prefix + "qfuse_format"].tolist()
    assert version == 1
    codes, scales = state[prefix + "codes"].long(), state[prefix + "scales"].double()
    if bits == 8:
        return codes * scales[:, None]
    k = torch.arange(depth)
    block = k // 32
    points = state[prefix + "zero_points"].long()[:, block // 2] // 16 ** (block % 2) % 16
    return (codes[:, k // 2] // 16 ** (k % 2) % 16 - points) * scales[:, block]


def run_program(text, *arguments):
    """In a new process, which can import this module."""
    done = subprocess.run(
        [sys.executable, "-B", "-c", text, *map(str, arguments)],
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stderr
