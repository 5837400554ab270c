import pytest

from dpatch.runtime.heartbeat import Heartbeat
from dpatch.runtime.runner import ThreadRunner
from dpatch.store import lock, status
from dpatch.store.files import Store


@pytest.mark.parametrize(("ticket", "state"), [(None, "failed"), ("detached", "running")])
def test_a_busy_store_fails_only_a_job_that_will_not_try_again(tmp_path, ticket, state):
    store, runner = Store.at(tmp_path), ThreadRunner()
    runner.ticket = ticket
    with pytest.raises(lock.Busy), Heartbeat(store, "embed-1", "embed", runner, None).watching():
        raise lock.busy(store)
    assert status.status_of(store, "embed-1").state == state
