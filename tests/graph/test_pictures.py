"""A graph as a listing, as a picture and in TensorBoard."""

from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tensorlite as tl
from tensorlite import nn

ODD = ['<b>"bold"</b>', "a\\N &amp; b\\", "</text><script>x/y:0"]
SVG = "{http://www.w3.org/2000/svg}"


def small(scope="encoder", input="x", output="score"):
    w = tl.ones((64, 8), tl.float32)
    with tl.Graph() as graph:
        x = tl.placeholder(("batch", 64), tl.float32, input)
        with tl.name_scope(scope), tl.device("tpu"):
            h = tl.tanh(x @ w)
        graph.output(**{output: h.sum(axis=1)})
    return graph


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iter(f"{SVG}text")]


def test_the_listing_shows_names_scopes_and_devices():
    assert str(small()).splitlines() == [
        "graph(x: float32(batch, 64) on cpu):",
        "  weight w: float32(64, 8) on cpu",
        "  send x from cpu -> receive v0: float32(batch, 64) on tpu:0",
        "  send w from cpu -> receive v1: float32(64, 8) on tpu:0",
        "  on tpu:0:",
        "    encoder:",
        "      v2: float32(batch, 8) = matmul(v0, v1)",
        "      v3: float32(batch, 8) = tanh(v2)",
        "    v4: float32(batch,) = sum(v3, axes=[1], keepdims=False)",
        "  return score=v4",
    ]


def test_a_picture_has_a_frame_for_each_scope_and_a_colour_for_each_device():
    groups = list(ElementTree.fromstring(small()._repr_svg_()).iter(f"{SVG}g"))
    first_lines = {group.findtext(f"{SVG}text"): group for group in groups}
    assert first_lines["encoder"].get("class") == "cluster"
    colours = {name: first_lines[name][1].get("fill") for name in ("cpu", "x", "tpu:0", "tanh", "sum")}
    assert colours["cpu"] == colours["x"] != colours["tpu:0"] == colours["tanh"] == colours["sum"]


def test_odd_names_stay_text(tmp_path):
    graph = small(*ODD)
    assert set(ODD) <= set(texts(graph._repr_svg_()))
    assert "two\\nlines:" in str(small("two\nlines"))
    with tl.summary.SummaryWriter(tmp_path) as writer:
        writer.add_graph(graph)
    nodes = EventAccumulator(str(tmp_path)).Reload().Graph().node
    names = {node.name for node in nodes}
    assert len(names) == len(nodes) and all(name in names for node in nodes for name in node.input)
    assert {name.count("/") for name in names} == {0, 1}
    assert not set("".join(names)) & set('<>"\\ &:')
    assert f"{ODD[0]}/tanh".encode() in {node.attr["name"].s for node in nodes}


def test_a_deep_model_is_drawn_by_its_scopes(tmp_path):
    model = nn.Sequential(*(nn.Sequential(nn.Linear(2, 2), nn.Tanh()) for _ in range(70)))
    graph = tl.capture(model, np.ones((1, 2), np.float32))
    assert texts(graph._repr_svg_()).count("4 operations") == 70
    graph.draw(tmp_path / "deep.svg", depth=3)
    assert texts((tmp_path / "deep.svg").read_text()).count("tanh") == 70
    small().draw(tmp_path / "small.png")
    assert Image.open(tmp_path / "small.png").format == "PNG"
    with pytest.raises(ValueError, match=r"\.svg, \.png"):
        graph.draw(tmp_path / "model.txt")


def test_tensorboard_gets_a_models_scopes_shapes_and_weights(tmp_path):
    with tl.summary.SummaryWriter(tmp_path) as writer:
        writer.add_graph(nn.Sequential(nn.Linear(3, 2), nn.ReLU()), tl.ones((5, 3), tl.float32))
    nodes = {node.name: node for node in EventAccumulator(str(tmp_path)).Reload().Graph().node}
    assert nodes["Sequential/1/relu"].input == ["Sequential/0/add"]
    assert nodes["Sequential/0/0.weight"].op == "Variable"
    assert [dim.size for dim in nodes["output"].attr["_output_shapes"].list.shape[0].dim] == [5, 2]
