"""From what the user names to a network."""

import re
from pathlib import Path

from dpatch.errors import InputError
from dpatch.networks.network import Network

# Short names stand for one revision, so that they mean the same weights everywhere.
SHORT_NAMES = {"dinov2-small": ("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056")}
HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
PICKLES = (".bin", ".ckpt", ".pkl", ".pt", ".pth")
CHOICES = f"{', '.join(SHORT_NAMES)}, a hub name OWNER/NAME, a checkpoint's folder or an .onnx file"


def load_network(name: str, *, quantised: bool = True) -> Network:
    """Reads or downloads a network. `quantised` is for checkpoints: an .onnx file stays as it is."""
    from dpatch.networks.checkpoint import Folder, read_checkpoint
    from dpatch.networks.exported import read_exported
    from dpatch.networks.hub import Repository
    from dpatch.networks.transformer import build_transformer

    path = Path(name).expanduser()
    files: Folder | Repository
    if name in SHORT_NAMES:
        files = Repository(*SHORT_NAMES[name])
    elif name and path.is_dir():
        files = Folder(path)
    elif path.suffix.lower() == ".onnx":
        return read_exported(path)
    elif path.suffix in PICKLES:
        raise InputError(f"{name} is a pickle, which can run code: export the network to an .onnx file")
    elif path.is_file():
        raise InputError(f"the file {name} is not a network: give {CHOICES}")
    elif HUB_NAME.fullmatch(name):
        files = Repository(name)
    else:
        raise InputError(f"there is no network {name!r}: give {CHOICES}")
    return build_transformer(read_checkpoint(files), quantised)
