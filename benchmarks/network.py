"""Compares a network's tokens and speed with those of transformers, on one core, by CPU time.

    python benchmarks/network.py [NETWORK] [--size 224 224] [--seconds 3] [--images FOLDER]

Run it in an environment that also has torch and transformers. The images are scikit-learn's two
photographs and their quarters. Speed is that of the network alone, from an image in memory. With a FOLDER of classes,
it is also that of `transform` from its files, beside transformers in batches of 8.
"""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images

from dpatch.networks import About, Session, load_network
from dpatch.networks.load import SHORT_NAMES

Describe = Callable[[np.ndarray], np.ndarray]


def photographs(height: int, width: int) -> list[np.ndarray]:
    wholes = load_sample_images().images
    quarters = [part for whole in wholes for half in np.array_split(whole, 2) for part in np.hsplit(half, 2)]
    return [
        np.asarray(Image.fromarray(part).resize((width, height)), np.float32) / 255
        for part in wholes + quarters
    ]


def with_transformers(name: str, about: About) -> Describe:
    # transformers would take kernels.py, in this folder, for the package of that name.
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != Path(__file__).resolve().parent]
    import torch
    from transformers import AutoModel

    torch.set_num_threads(1)
    name, revision = SHORT_NAMES.get(name, (name, "main"))
    model = AutoModel.from_pretrained(
        name, revision=revision, dtype=torch.float32, use_safetensors=True
    ).eval()
    options = {"interpolate_pos_encoding": True} if model.config.model_type == "vit" else {}

    @torch.inference_mode()
    def describe(image: np.ndarray) -> np.ndarray:
        pixels = ((image - about.mean) / about.std).astype(np.float32).transpose(2, 0, 1)[None]
        tokens = model(torch.from_numpy(pixels.copy()), **options).last_hidden_state
        return tokens[0, about.leading_tokens[-1] :].numpy()

    return describe


def with_dpatch(name: str, quantised: bool) -> Describe:
    network = load_network(name, quantised=quantised)
    session = Session(network, [network.about.blocks])
    return lambda image: session(image).grid.reshape(-1, network.about.widths[-1])


def images_per_second(describe: Describe, image: np.ndarray, seconds: float) -> float:
    start, count = time.process_time(), 0
    while (elapsed := time.process_time() - start) < seconds:
        describe(image)
        count += 1
    return count / elapsed


def from_files(name: str, folder: str) -> None:
    import torch
    from transformers import AutoModel

    from dpatch import PatchClassifier

    paths = sorted(Path(folder).glob("*/*"))[::3]
    ours = PatchClassifier(network=name, rule="fisher", network_size=224).fit(
        paths[::4], [path.parent.name for path in paths[::4]]
    )
    theirs = AutoModel.from_pretrained(SHORT_NAMES.get(name, (name,))[0], dtype=torch.float32).eval()

    @torch.inference_mode()
    def batches(paths: list[Path]) -> None:
        for start in range(0, len(paths), 8):
            images = [Image.open(path).convert("RGB").resize((224, 224)) for path in paths[start : start + 8]]
            pixels = (np.stack(images, dtype=np.float32) / 255 - 0.45) / 0.225
            theirs(torch.from_numpy(pixels).permute(0, 3, 1, 2)).last_hidden_state.mean(1)

    for label, embed in (("transformers", batches), ("dpatch", ours.transform)):
        embed(paths[:8])
        start = time.process_time()
        embed(paths)
        print(f"From files, {label}: {len(paths) / (time.process_time() - start):.1f} images a second")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("network", nargs="?", default="dinov2-small")
    parser.add_argument("--size", type=int, nargs=2, default=(224, 224), metavar=("HEIGHT", "WIDTH"))
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--images", metavar="FOLDER")
    arguments = parser.parse_args()
    name, images = arguments.network, photographs(*arguments.size)
    runners = {
        "transformers, float32": with_transformers(name, load_network(name).about),
        "dpatch, float32": with_dpatch(name, quantised=False),
        "dpatch, int8": with_dpatch(name, quantised=True),
    }
    tokens = {
        label: np.concatenate([describe(image) for image in images]) for label, describe in runners.items()
    }
    reference = tokens["transformers, float32"]
    print("| | Images a second | Mean cosine | Lowest cosine | Largest difference |\n" + "| --- " * 5 + "|")
    for label, found in tokens.items():
        cosines = (
            np.vecdot(found, reference) / np.linalg.norm(found, axis=1) / np.linalg.norm(reference, axis=1)
        )
        speed = images_per_second(runners[label], images[0], arguments.seconds)
        difference = np.abs(found - reference).max()
        print(f"| {label} | {speed:.1f} | {cosines.mean():.4f} | {cosines.min():.4f} | {difference:.2g} |")
    if arguments.images:
        from_files(name, arguments.images)


if __name__ == "__main__":
    main()
