"""The outside engines: what to install, and what each can be asked for."""

from dataclasses import dataclass

PRODUCTS = ("depthwise", "matmul", "convolution")


@dataclass(frozen=True)
class Engine:
    #: Its module under peers/ is this with "_peer" added.
    name: str
    title: str
    requirements: tuple[str, ...]
    variants: tuple[str, ...]
    ops: tuple[str, ...] = PRODUCTS
    #: Preferred where conda is at hand.
    conda_package: str = ""
    #: Each model has threads of its own, which would spin while another model is timed.
    pool_per_model: bool = False
    #: Also run on bell-shaped weights. No engine's time depends on the weights' values, so the
    #: others' times on uniform weights stand for both.
    bell: bool = False


ENGINES = (
    # Later releases of onnx need a protobuf that TensorFlow refuses.
    Engine(
        "onnxruntime",
        "ONNX Runtime",
        ("onnxruntime", "onnx<1.20"),
        ("onnxruntime", "onnxruntime_u8u8"),
        pool_per_model=True,
        bell=True,
    ),
    Engine("xnnpack", "XNNPACK (LiteRT)", ("ai-edge-litert",), ("xnnpack",), pool_per_model=True),
    # The wheel of torch brings gigabytes of CUDA libraries.
    Engine(
        "fbgemm",
        "FBGEMM (PyTorch)",
        ("torch==2.13.*",),
        ("fbgemm",),
        conda_package="pytorch=2.13.*=cpu*",
    ),
    Engine("openvino", "OpenVINO", ("openvino",), ("openvino",)),
    Engine("ncnn", "ncnn", ("ncnn",), ("ncnn",), ("depthwise", "convolution"), bell=True),
    # The release whose ops qfuse::tf follows.
    Engine(
        "tensorflow",
        "TensorFlow",
        ("tensorflow-cpu==2.19.1",),
        ("tensorflow",),
        (*PRODUCTS, "range", "clip", "relux"),
    ),
)

ENGINE_VARIANTS = tuple(variant for engine in ENGINES for variant in engine.variants)
#: Everything that qfuse competes with.
PEER_VARIANTS = ("onednn", *ENGINE_VARIANTS)
