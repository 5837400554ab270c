import math

from dpatch.ann.tiers import Tuning

MEASURED = {"width": 0, "worst_rounding": False, "recall": 0.96, "probes": 1, "visits": 1}


def test_a_k_gets_the_effort_of_the_next_that_was_measured():
    tuning = Tuning({"1": 3.0, "10": 2.0, "100": 9.0, "20": 4.0}, for_any_k=True, **MEASURED)
    assert [tuning.effort(k) for k in (1, 10, 11, 21, 100, 101)] == [3, 2, 4, 9, 9, math.inf]


def test_a_tier_that_was_tuned_for_few_follows_a_power_law():
    assert math.isclose(Tuning({"1": 2.0, "10": 6.0}, **MEASURED).effort(100), 18)
