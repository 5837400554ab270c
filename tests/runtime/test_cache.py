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


def test_a_new_version_takes_the_place_of_the_old():
    cache = Cache(100)
    values = [cache.get("key", lambda n=n: n, lambda _: 10, version=n // 2) for n in range(6)]
    assert values == [0, 0, 2, 2, 4, 4] and cache.size == 10
