"""The descriptors: from an image to its patches."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any

from dpatch.describe.base import Descriptor
from dpatch.describe.network import Tokens
from dpatch.describe.pixels import Pixels
from dpatch.describe.regions import Regions
from dpatch.setting_kinds import chosen
from dpatch.settings import Settings
from dpatch.store.files import Store

# By the setting `descriptor`.
DESCRIPTORS: dict[str, type[Descriptor]] = {"pixels": Pixels, "network": Tokens, "regions": Regions}

# What descriptors have fetched on the client, by the settings `descriptor` and `network`.
Supplies = Mapping[tuple[str, str | None], Any]
NO_SUPPLIES: Supplies = MappingProxyType({})


def descriptor_type(settings: Settings) -> type[Descriptor]:
    return chosen(DESCRIPTORS, "descriptor", settings.descriptor)


def fetch_supplies(recipes: Iterable[Settings]) -> Supplies:
    distinct = {
        (member.descriptor, member.network): member for recipe in recipes for member in recipe.members()
    }
    fetched = {name: descriptor_type(member).fetch(member) for name, member in distinct.items()}
    return {name: supply for name, supply in fetched.items() if supply is not None}


def new_descriptor(store: Store, settings: Settings, supplies: Supplies) -> Descriptor:
    return descriptor_type(settings)(
        store, settings, supply=supplies.get((settings.descriptor, settings.network))
    )
