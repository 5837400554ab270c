"""Pretrained networks on ONNX Runtime: from a checkpoint to plain data, and from an image to tokens.

Importing this package imports neither ONNX, its runtime nor the hub's client.
"""

from dpatch.networks.load import load_network
from dpatch.networks.network import About, Network, Tokens
from dpatch.networks.session import Session

__all__ = ["About", "Network", "Session", "Tokens", "load_network"]
