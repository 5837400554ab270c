"""The descriptors: from an image to its patches."""

from dpatch.describe.base import Descriptor
from dpatch.describe.pixels import Pixels
from dpatch.settings import Settings, chosen

# By the setting `descriptor`.
DESCRIPTORS: dict[str, type[Descriptor]] = {"pixels": Pixels}


def descriptor_type(settings: Settings) -> type[Descriptor]:
    return chosen(DESCRIPTORS, "descriptor", settings.descriptor)
