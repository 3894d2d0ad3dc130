"""Reads the old model, and writes the new one whole or not at all."""

import os
import shutil
import tempfile
from pathlib import Path

import onnx

from qfuse.onnxruntime._migration.scope import graphs_within
from qfuse.onnxruntime._sessions import DEFAULT, Opener


def read_model(path: Path) -> tuple[onnx.ModelProto, bool]:
    """The model with the types of its values, and whether it had external data."""
    model = onnx.load(path, format="protobuf", load_external_data=False)
    if not model.HasField("graph"):
        raise ValueError("it has no graph, expected an ONNX model")
    # Inference cannot take more than 2 GB, so it comes before the data is loaded.
    model = onnx.shape_inference.infer_shapes(model)
    has_external_data = any(
        tensor.data_location == onnx.TensorProto.EXTERNAL
        for graph in graphs_within(model.graph)
        for tensor in (*graph.initializer, *(a.t for node in graph.node for a in node.attribute))
    )
    onnx.load_external_data_for_model(model, str(path.parent))
    return model, has_external_data


def write_model(model: onnx.ModelProto, path: Path, with_external_data: bool) -> list[Path]:
    """Returns the files. They appear only once ONNX Runtime has opened them."""
    data = path.with_name(f"{path.name}.data")
    if with_external_data and os.path.lexists(data):
        raise FileExistsError(f"{data} exists, expected a free name for the external data")
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft, draft_data = Path(folder, path.name), Path(folder, data.name)
        onnx.save(
            model,
            draft,
            format="protobuf",
            save_as_external_data=with_external_data,
            location=data.name,
        )
        try:
            Opener(draft, threads=1).open(DEFAULT)
        except Exception as error:  # ONNX Runtime's own have no other base.
            raise ValueError(f"ONNX Runtime refuses the migrated model: {error}") from error
        if not draft_data.exists():
            return [draft.rename(path)]
        shutil.copymode(draft, draft_data)  # onnx makes it readable by its owner alone.
        draft_data.rename(data)
        try:
            return [draft.rename(path), data]
        except BaseException:
            data.unlink()
            raise
