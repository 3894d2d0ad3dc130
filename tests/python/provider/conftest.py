import importlib.util

if not all(importlib.util.find_spec(host) for host in ("onnx", "onnxruntime")):
    collect_ignore_glob = ["*"]
