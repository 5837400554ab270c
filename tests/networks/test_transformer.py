import hashlib
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import msgspec
import numpy as np
import onnx
import pytest
from sklearn.datasets import load_sample_image

from dpatch.errors import InputError
from dpatch.networks import About, Network, Session, load_network
from dpatch.networks.graphs import keep_outputs
from dpatch.networks.transformer import quantise
from tests.networks.checkpoints import (
    cosines,
    naive_tokens,
    random_checkpoint,
    random_image,
    write_checkpoint,
)

ARCHITECTURES = [
    {},
    {"use_swiglu_ffn": True},
    {"num_channels": 1},
    {"model_type": "dinov2_with_registers"},
    {"model_type": "dinov2_with_registers", "use_swiglu_ffn": True},
    {"model_type": "vit"},
    {"model_type": "vit", "qkv_bias": False, "hidden_act": "gelu_new", "image_size": [20, 20]},
    {"model_type": "vit", "hidden_act": "quick_gelu"},
]


@pytest.fixture
def folder(tmp_path):
    write_checkpoint(tmp_path / "tiny", *random_checkpoint())
    return tmp_path / "tiny"


@pytest.mark.parametrize("changes", ARCHITECTURES, ids=str)
def test_the_graph_is_the_naive_transformer(tmp_path, changes):
    config, weights = random_checkpoint(**changes)
    name = write_checkpoint(tmp_path, config, weights)
    floats, bytes_ = (Session(load_network(name, quantised=flag), [3, 1]) for flag in (False, True))
    for size in (20, 20), (12, 32), (4, 4):
        image = random_image(*size, config["num_channels"])
        expected = naive_tokens(config, weights, image, [3, 1])
        for exact, rough, naive in zip(floats(image), bytes_(image), expected, strict=True):
            assert exact.dtype == rough.dtype == np.float32
            np.testing.assert_allclose(exact, naive, atol=2e-5)
            assert cosines(rough, naive).min() > 0.998


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("kind", ["vit", "dinov2", "dinov2_with_registers"])
def test_prefixes_shards_and_short_floats_give_the_same_graph(tmp_path, kind, dtype):
    config, weights = random_checkpoint(model_type=kind)
    plain = {name: tensor.astype(dtype).astype("float32") for name, tensor in weights.items()}
    other = {f"{kind}.{name}": tensor.astype(dtype) for name, tensor in weights.items()}
    other["classifier.weight"] = np.ones((2, 32), dtype)
    network = load_network(write_checkpoint(tmp_path / "other", config, other, shards=3))
    assert network.graph == load_network(write_checkpoint(tmp_path / "plain", config, plain)).graph
    shards = b"".join(path.read_bytes() for path in sorted(tmp_path.glob("other/*.safetensors")))
    assert network.about.checksum == hashlib.sha256(shards).hexdigest()


def test_a_network_is_plain_data_without_a_path(folder):
    network = load_network(f"{folder}/")
    about = msgspec.json.decode(msgspec.json.encode(network.about), type=About)
    assert about == network.about
    assert (about.source, about.stride, about.blocks, about.depths, about.width(2)) == (
        "tiny",
        4,
        3,
        (1, 2, 3),
        32,
    )
    assert folder.parent.name.encode() not in network.graph
    image = random_image(8, 12, 3)
    copy = Network(network.graph, {name: array.copy() for name, array in network.arrays.items()}, about)
    np.testing.assert_array_equal(
        Session(copy, [2])(image).grid, Session(network, [1, 2])(image).grid[..., 32:]
    )


def test_normalisation_can_be_absent_or_off(folder):
    (folder / "preprocessor_config.json").write_text('{"do_normalize": false, "image_mean": 0.5}')
    about = load_network(str(folder)).about
    assert (about.mean, about.std) == ((0, 0, 0), (1, 1, 1))
    (folder / "preprocessor_config.json").unlink()
    assert load_network(str(folder)).about.mean == (0.485, 0.456, 0.406)


def test_codes_have_seven_bits_and_a_scale_for_each_output():
    codes, scales = quantise(np.array([[126, -4, 1.5], [0, 0, 0], [0.2, -0.63, 0]], "float32"))
    assert codes.tolist() == [[63, -2, 1], [0, 0, 0], [20, -63, 0]]
    np.testing.assert_allclose(scales, [2, 1, 0.01], rtol=1e-6)


def test_blocks_past_the_deepest_are_cut_off(folder):
    network = load_network(str(folder))
    graph = onnx.load_from_string(network.graph).graph
    keep_outputs(graph, [graph.output[1].name])
    assert sum("Attention" in node.op_type for node in graph.node) == 2
    assert Session(network, [2]).nbytes < Session(network, [3]).nbytes


def test_grey_and_colour_are_converted(folder, tmp_path):
    grey, colour = random_image(8, 8, 1), random_image(8, 8, 3)
    session = Session(load_network(str(folder)), [3])
    np.testing.assert_array_equal(session(grey).grid, session(grey.repeat(3, axis=2)).grid)
    name = write_checkpoint(tmp_path / "grey", *random_checkpoint(num_channels=1))
    session = Session(load_network(name, quantised=False), [3])
    np.testing.assert_allclose(
        session(colour).grid, session(colour @ [[0.299], [0.587], [0.114]]).grid, atol=1e-5
    )


def test_threads_share_a_session(folder):
    network = load_network(str(folder))
    images = [random_image(4 * (1 + index % 5), 4 * (1 + index % 7), 3) for index in range(70)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(Session(network, [3]), images))
    for tokens, alone in zip(together, map(Session(network, [3]), images), strict=True):
        np.testing.assert_array_equal(tokens.grid, alone.grid)


def test_wrong_depths_and_images_are_refused(folder):
    network = load_network(str(folder))
    for depths in [], [0], [4]:
        with pytest.raises(InputError, match="depths 1 to 3"):
            Session(network, depths)
    with pytest.raises(InputError, match="multiples of 4"):
        Session(network, [1])(random_image(8, 9, 3))
    with pytest.raises(InputError, match="floats from 0 to 1"):
        Session(network, [1])(np.zeros((8, 8, 3), "uint8"))


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.json", None, "has no config.json"),
        ("config.json", "{", "cannot read .*config.json"),
        ("config.json", {"model_type": "resnet"}, "type resnet.*export it"),
        ("config.json", {"hidden_act": "mish"}, "mish.*export it"),
        ("config.json", {"hidden_size": 64}, "does not fit config.json"),
        ("config.json", {"num_attention_heads": 5}, "does not divide"),
        ("config.json", {"num_hidden_layers": 4}, "lacks the tensor encoder.layer.3"),
        ("preprocessor_config.json", {"image_std": [0, 1, 1]}, "image_std"),
        ("model.safetensors", None, "pickles are never loaded"),
        ("model.safetensors", "version https://git-lfs", "cannot read .*fetch it again"),
    ],
)
def test_a_bad_folder_is_one_line(folder, file, content, message):
    path = folder / file
    if content is None:
        path.unlink()
    else:
        path.write_text(
            content if isinstance(content, str) else json.dumps(json.loads(path.read_text()) | content)
        )
    with pytest.raises(InputError, match=message) as caught:
        load_network(str(folder))
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "message"),
    [("dinov2_small", "give dinov2-small"), ("", "no network"), ("a.onnx", "no file"), ("a/b.pth", "pickle")],
)
def test_a_wrong_name_is_one_line(name, message):
    with pytest.raises(InputError, match=message):
        load_network(name)


def test_the_libraries_are_imported_late():
    heavy = {"onnx", "onnxruntime", "huggingface_hub", "safetensors"}
    subprocess.run(
        [sys.executable, "-c", f"import sys, dpatch.networks; assert not {heavy} & {{*sys.modules}}"],
        check=True,
    )


def test_dinov2_small_gives_the_tokens_of_transformers():
    network = load_network("dinov2-small")
    assert network.about.source == "facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056"
    assert network.about.checksum == "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"
    assert (network.about.stride, network.about.blocks, network.about.width(12)) == (14, 12, 384)
    y, x = np.mgrid[:56, :84]
    waves = (np.sin(np.stack([x / 5, y / 3, (x + y) / 7], axis=2)) / 2 + 0.5).astype("float32")
    floats = Session(load_network("dinov2-small", quantised=False), [12])
    # Both rows are from transformers' Dinov2Model.
    np.testing.assert_allclose(floats(waves).summary[:4], [-2.1594, 1.4538, 2.0512, 1.438], atol=1e-3)
    np.testing.assert_allclose(floats(waves).grid[2, 5, :4], [-2.8714, 3.8383, 1.4482, -2.1437], atol=1e-3)
    photo = load_sample_image("flower.jpg")[:420:3, :588:3].astype("float32") / 255
    assert cosines(Session(network, [12])(photo).grid, floats(photo).grid).mean() > 0.98
