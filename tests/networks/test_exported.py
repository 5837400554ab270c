import hashlib

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from dpatch.errors import InputError
from dpatch.networks import Session, load_network
from dpatch.networks.exported import Output, interpret
from dpatch.networks.resize import bilinear
from tests.networks.checkpoints import random_image

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
FREE = ("batch", 3, "height", "width")
node = helper.make_node


def pool(stride, source="image"):
    return node("AveragePool", [source], [f"map{stride}"], kernel_shape=[stride] * 2, strides=[stride] * 2)


def pooled(image, stride):
    blocks = ((image - MEAN) / STD).reshape(len(image) // stride, stride, -1, stride, 3)
    return blocks.mean(axis=(1, 3))


def write(path, nodes, outputs, shape=FREE, constants=(), **options):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in dict(constants).items()],
    )
    onnx.save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path, **options
    )
    return str(path)


def test_maps_come_to_one_grid_and_other_outputs_are_left_out(tmp_path):
    nodes = [pool(4), pool(8), pool(16), node("GlobalAveragePool", ["image"], ["mean"])]
    network = load_network(write(tmp_path / "maps.onnx", nodes, ["mean", "map4", "map8", "map16"]))
    about = network.about
    assert (about.source, about.stride, about.depths, about.fixed_size) == ("maps.onnx", 8, (1, 2, 3), None)
    image = random_image(32, 48, 3)
    grid, summary = Session(network, [2, 3, 1])(image)
    expected = [pooled(image, 8), bilinear(pooled(image, 16), (4, 6)), bilinear(pooled(image, 4), (4, 6))]
    np.testing.assert_allclose(grid, np.dstack(expected), atol=1e-5)
    assert summary.tolist() == [0] * 9


@pytest.mark.parametrize("leading", [0, 1, 5])
@pytest.mark.parametrize(
    ("shape", "count", "fixed_size"),
    [(FREE, -1, None), ((1, 3, 42, 70), -1, (42, 70)), (FREE, 256, (224, 224))],
)
def test_tokens_at_a_free_a_fixed_and_an_undeclared_size(tmp_path, leading, shape, count, fixed_size):
    nodes = [
        pool(14),
        node("Reshape", ["map14", "shape"], ["flat"]),
        node("Transpose", ["flat"], ["patches"], perm=[0, 2, 1]),
        node("Concat", ["leading", "patches"], ["tokens"], axis=1),
    ]
    constants = {
        "shape": np.array([1, 3, count]),
        "leading": np.arange(3 * leading, dtype="f4").reshape(1, leading, 3),
    }
    network = load_network(write(tmp_path / "tokens.onnx", nodes, ["tokens"], shape, constants))
    assert (network.about.stride, network.about.fixed_size) == (14, fixed_size)
    image, session = random_image(*(fixed_size or (28, 56)), 3), Session(network, [1])
    np.testing.assert_allclose(session(image).grid, pooled(image, 14), atol=1e-5)
    assert session(image).summary.tolist() == ([0, 1, 2] if leading else [0, 0, 0])
    if fixed_size:
        with pytest.raises(InputError, match="height and width must be"):
            session(random_image(14, 14, 3))


def test_channels_may_come_last(tmp_path):
    nodes = [
        node("Transpose", ["image"], ["planes"], perm=[0, 3, 1, 2]),
        pool(8, "planes"),
        node("Transpose", ["map8"], ["last"], perm=[0, 2, 3, 1]),
    ]
    network = load_network(write(tmp_path / "last.onnx", nodes, ["last"], (1, "height", "width", 3)))
    image = random_image(16, 40, 3)
    np.testing.assert_allclose(Session(network, [1])(image).grid, pooled(image, 8), atol=1e-5)


def test_external_data_is_taken_in_and_stack_traces_are_not(tmp_path):
    kernel = random_image(5, 1, 8, 8)
    nodes = [node("Conv", ["image", "kernel"], ["map"], strides=[8, 8], doc_string="/home/somebody")]
    options = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    name = write(tmp_path / "a.onnx", nodes, ["map"], (1, 1, "h", "w"), {"kernel": kernel}, **options)
    (tmp_path / "preprocessor_config.json").write_text('{"image_mean": 0, "image_std": [2]}')
    network = load_network(name)
    files = (tmp_path / "a.onnx").read_bytes() + (tmp_path / "weights").read_bytes()
    assert network.about.checksum == hashlib.sha256(files).hexdigest()
    assert b"somebody" not in network.graph
    (tmp_path / "weights").unlink()
    grid = Session(network, [1])(np.ones((8, 8, 1), "float32")).grid
    np.testing.assert_allclose(grid[0, 0], kernel.sum(axis=(1, 2, 3)) / 2, rtol=1e-5)
    with pytest.raises(InputError, match="external data beside it"):
        load_network(name)


@pytest.mark.parametrize(
    ("shape", "size", "expected"),
    [
        ((1, 2048, 8, 8), (299, 299), Output("channels_first", 32, 2048)),
        ((1, 2048, 5, 12), (224, 448), Output("channels_first", 32, 2048)),
        ((1, 56, 56, 96), (224, 224), Output("channels_last", 4, 96)),
        ((1, 1370, 384), (518, 518), Output("tokens", 14, 384, 1)),
        ((1, 12, 197, 197), (224, 224), None),
        ((1, 1, 768), (224, 224), None),
        ((1, 1000), (224, 224), None),
    ],
)
def test_the_shapes_of_known_networks(shape, size, expected):
    assert interpret(shape, size) == expected


def test_unusable_files_are_one_quiet_line(tmp_path, capfd):
    (tmp_path / "text.onnx").write_text("not a model")
    reshape, seven = [node("Reshape", ["image", "shape"], ["y"])], {"shape": np.array([7])}
    for name, message in [
        (str(tmp_path / "text.onnx"), "cannot load"),
        (write(tmp_path / "a.onnx", [node("Flatten", ["image"], ["y"])], ["y"]), "no feature map"),
        (write(tmp_path / "b.onnx", [pool(8)], ["map8"], (8, 3, 32, 32)), "one input of floats"),
        (write(tmp_path / "c.onnx", reshape, ["y"], FREE, seven), "fails on a blank image"),
    ]:
        with pytest.raises(InputError, match=message) as caught:
            load_network(name)
        assert "\n" not in str(caught.value)
    assert capfd.readouterr() == ("", "")
