"""Writing a graph as an ONNX file, which takes its place only once onnxruntime has agreed with eager execution."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from tensorlite.core.dtypes import DType
from tensorlite.core.errors import TraceError, missing_extra
from tensorlite.core.files import replacing
from tensorlite.core.modes import using
from tensorlite.core.program import Var
from tensorlite.core.sizes import Size
from tensorlite.core.value import Spec
from tensorlite.graph.named_program import NamedProgram, Recurrence
from tensorlite.graph.onnx import arrays, complex_numbers, elementwise, patterns  # noqa: F401 (they fill the tables)
from tensorlite.graph.onnx.builder import Body, Builder, Node, Wire
from tensorlite.graph.onnx.checking import as_outside, check

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
try:
    import onnx
    import onnxruntime
except ImportError as error:
    raise missing_extra("exporting a graph needs ONNX", "onnx", "onnx onnxruntime") from error

IR_VERSION, OPSET = 10, 21  # What onnx would choose is newer than onnxruntime can load.
MOST_BYTES = 2**31 - 2**26
"""Past this, the weights go into a file of their own, since a protocol buffer ends at 2 GB."""
_PAGE = 1 << 16  # A runtime can map weights that start at a multiple of this.


def export(named: NamedProgram, path: str | os.PathLike[str]) -> None:
    with using(recorder=None, taping=False), np.errstate(all="ignore"):
        body, weights = _translated(named)
        model = onnx.helper.make_model(
            _graph(body, named.title),
            ir_version=IR_VERSION,
            opset_imports=[onnx.helper.make_opsetid("", OPSET)],
            producer_name="tensorlite",
        )
        with replacing(path) as draft:
            if sum(array.nbytes for array in weights.values()) + model.ByteSize() <= MOST_BYTES:
                for name, array in weights.items():
                    _initializer(model, name, array).raw_data = array.tobytes()
                _write_checked(model, draft, named)
                return
            beside = Path(f"{os.path.realpath(path)}.data")
            with replacing(beside) as data:
                with data.open("wb") as file:
                    locations = [_stored(model, name, array, file) for name, array in weights.items()]
                for location in filter(None, locations):
                    location.value = data.name
                _write_checked(model, draft, named)
                for location in filter(None, locations):
                    location.value = beside.name
                draft.write_bytes(model.SerializeToString())


def _write_checked(model: onnx.ModelProto, draft: Path, named: NamedProgram) -> None:
    draft.write_bytes(model.SerializeToString())
    check(onnxruntime, draft, named)


def _initializer(model: onnx.ModelProto, name: str, array: np.ndarray) -> Any:
    return model.graph.initializer.add(name=name, dims=array.shape, data_type=_element_type(array.dtype))


def _stored(model: onnx.ModelProto, name: str, array: np.ndarray, file: IO[bytes]) -> Any:
    """Add an initializer whose elements are in `file`, unless they are few. Return the entry for that file's name."""
    tensor = _initializer(model, name, array)
    if array.nbytes < _PAGE:
        tensor.raw_data = array.tobytes()
        return None
    file.write(bytes(-file.tell() % _PAGE))
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="offset", value=str(file.tell()))
    tensor.external_data.add(key="length", value=str(array.nbytes))
    file.write(array.ravel().view(np.uint8).data)
    return tensor.external_data.add(key="location")


def _translated(named: NamedProgram) -> tuple[Body, dict[str, np.ndarray]]:
    """Return the model's graph, and its initializers. Those of the state are the defaults of inputs."""
    program, xp = named.program, Builder([*named.inputs, *named.outputs])
    if not program.outputs:
        raise TraceError(f"cannot export {named.title}, which returns no array and changes none")
    wires, inputs = [], {}
    for name, var in zip(named.inputs, program.inputs, strict=True):
        value = named.weights.get(name)
        if value is not None and name not in named.state:
            wires.append(xp.constant(value.device.to_host(value.data), name))
            continue
        inputs[name] = _outside(var)
        wire = xp.input(name, inputs[name])
        wires.append(xp.make_complex(wire[..., 0], wire[..., 1]) if var.dtype.kind == "c" else wire.to(var.dtype))
        if value is not None:
            xp.arrays[name] = as_outside(value.device.to_host(value.data))
    wholes = {var: partial(_whole, each, at) for each in named.recurrences for at, var in enumerate(each.results)}
    outputs = []
    for name, wire in zip(named.outputs, xp.run(program, wires, wholes), strict=True):
        outputs.append((name, _outside(wire)))
        wire = complex_numbers.paired(xp, wire) if wire.parts else wire.to(_outside(wire).dtype)
        xp.nodes.append(Node("Identity", name, [wire.name], [name], {}))
    order = [*named.arguments, *named.state]
    read = set(order)
    body = _pruned(Body([(name, inputs[name]) for name in order], xp.nodes, outputs), read)
    return body, {name: array for name, array in xp.arrays.items() if name in read}


def _whole(recurrence: Recurrence, position: int, xp: Builder, wires: dict[Var, Wire]) -> Wire | None:
    made = patterns.recurrence(xp, recurrence.kind, recurrence.reverse, [x and wires[x] for x in recurrence.operands])
    return made[position] if made else None


def _outside(like: Spec) -> Spec:
    sample = as_outside(np.zeros((), like.dtype))
    return Spec(like.shape + sample.shape, sample.dtype)


def _pruned(body: Body, read: set[str]) -> Body:
    """Drop the nodes that no output or check depends on, and add to `read` the names that the others read."""
    read.update(name for name, _ in body.outputs)
    kept = []
    for node in reversed(body.nodes):
        if node.is_check or not read.isdisjoint(node.outputs):
            read.update(node.inputs)
            if "body" in node.attributes:
                node = node._replace(attributes={"body": _pruned(node.attributes["body"], read)})
            kept.append(node)
    return body._replace(nodes=kept[::-1])


def _element_type(dtype: DType) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(dtype)


def _graph(body: Body, name: str) -> onnx.GraphProto:
    def attribute(value: Any) -> Any:
        if type(value) is Body:
            return _graph(value, "body")
        return _element_type(value) if isinstance(value, np.dtype) else value

    def described(entries: Sequence[tuple[str, Spec]]) -> list[onnx.ValueInfoProto]:
        return [
            onnx.helper.make_tensor_value_info(
                name, _element_type(spec.dtype), [str(n) if type(n) is Size else n for n in spec.shape]
            )
            for name, spec in entries
        ]

    nodes = [
        onnx.helper.make_node(kind, inputs, outputs, label, **{key: attribute(x) for key, x in attributes.items()})
        for kind, label, inputs, outputs, attributes, _ in body.nodes
    ]
    return onnx.helper.make_graph(nodes, name, described(body.inputs), described(body.outputs))
