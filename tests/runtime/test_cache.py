import numpy as np

from dpatch.runtime.cache import Cache


def test_the_least_recently_used_goes_first_and_the_bound_holds():
    cache, loads = Cache(250), []

    def get(key, size=100):
        value = cache.get(key, lambda: loads.append(key) or np.zeros(size, np.uint8))
        assert cache.size <= 250
        return value

    for key in "abacab":
        get(key)
    assert loads == list("abcb")
    assert len(get("too large to keep", 300)) == 300


def test_a_lower_limit_keeps_what_was_used_last():
    cache, loads = Cache(300), []

    def get(keys):
        for key in keys:
            cache.get(key, lambda key=key: loads.append(key), lambda _: 100)

    get("abca")
    cache.resize(200)
    get("ca")
    assert (loads, cache.size) == (list("abc"), 200)
    cache.resize(0)
    assert cache.size == 0
