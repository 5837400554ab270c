import numpy as np
import pytest

from dpatch.runtime import exchange
from dpatch.runtime.exchange import Column
from dpatch.store.files import Store


@pytest.mark.parametrize(("senders", "destinations", "rounds"), [(1, 1, 0), (5, 7, 0), (20, 23, 1)])
def test_each_destination_gets_its_rows_in_the_senders_order(
    tmp_path, monkeypatch, senders, destinations, rounds
):
    monkeypatch.setattr(exchange, "RUN_BYTES", 1000)
    store, rng = Store.at(tmp_path), np.random.default_rng(0)
    # The first sender has no rows, and the last of several destinations gets none.
    homes = [np.sort(rng.integers(max(destinations - 1, 1), size=40 * bool(n))) for n in range(senders)]
    rows = [rng.random((len(own), 2)) for own in homes]
    runs, regrouped = [], []
    for own, values in zip(homes, rows, strict=True):
        offsets = np.searchsorted(own, np.arange(destinations + 1))
        columns = {"rows": Column(values, offsets), "twice": Column(own.repeat(2), 2 * offsets)}
        runs.append(exchange.write_run(store, columns, np.diff(offsets)))

    def run_tasks(tasks):
        regrouped.append(tasks)
        return [task() for task in tasks]

    inboxes = exchange.deliver(store, runs, destinations, run_tasks)
    assert (len(regrouped), len(inboxes)) == (rounds, destinations)
    homes, rows = np.concatenate(homes), np.concatenate(rows)
    for place, inbox in enumerate(inboxes):
        got = inbox.gathered(store)
        np.testing.assert_array_equal(got["rows"], rows[homes == place])
        assert got["twice"].tolist() == [place] * 2 * len(got["rows"])
    np.testing.assert_array_equal(exchange.tally_of(store, runs), np.bincount(homes, minlength=destinations))


def test_a_thousand_to_a_thousand_is_not_a_million_reads():
    bands, groups = exchange.regrouping(1000, 1000, 1000 * exchange.RUN_BYTES)
    assert len(bands) * 1000 + 1000 * len(groups) < 70_000
    assert exchange.regrouping(100, 100, 100 * exchange.RUN_BYTES) is None
