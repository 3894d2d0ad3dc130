"""Exports SmolLM2 with onnxruntime-genai's builder: export_genai.py NAME FOLDER."""

import runpy
import sys
from importlib.metadata import distribution

import torch  # noqa: F401  The builder would load a C++ library first that is too old for PyTorch.
from huggingface_hub.constants import HF_HUB_CACHE

PRECISIONS = {"smollm2-float": "fp32", "smollm2-4bit": "int4"}

if __name__ == "__main__":
    name, folder = sys.argv[1:]
    sys.argv[1:] = [
        *("-m", "HuggingFaceTB/SmolLM2-135M-Instruct", "-c", HF_HUB_CACHE, "-o", folder),
        *("-e", "cpu", "-p", PRECISIONS[name], "--extra_options", "hf_token=false"),
    ]
    sys.path[0] = str(distribution("onnxruntime-genai").locate_file("onnxruntime_genai/models"))
    runpy.run_module("builder", run_name="__main__")
