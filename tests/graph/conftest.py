import os

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx
import onnxruntime


class Exported:
    """A graph's ONNX file, once it has passed the checker, in onnxruntime."""

    def __init__(self, graph, path):
        graph.export(path)
        onnx.checker.check_model(path, full_check=True)
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        self.path = path
        self.names = graph.inputs
        self.session = onnxruntime.InferenceSession(path, options)

    def __call__(self, *inputs, **named_inputs):
        return self.session.run(None, dict(zip(self.names, inputs, strict=False)) | named_inputs)

    @property
    def operators(self):
        return [node.op_type for node in onnx.load(self.path).graph.node if node.op_type != "Identity"]


@pytest.fixture
def exported(tmp_path):
    return lambda graph: Exported(graph, tmp_path / "model.onnx")
