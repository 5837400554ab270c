import pytest

from dpatch import InputError
from dpatch.data.sources import open_source
from dpatch.model.plan import Shape, plan_member
from dpatch.runtime.exchange import SMALLEST_PIECE
from dpatch.runtime.runner import ThreadRunner
from dpatch.settings import Settings
from dpatch.store.files import Store
from dpatch.verbs.fit import Training, fit
from tests.support import HISTOGRAMS, VOTING


def planned(images, **options):
    return plan_member(Shape(images, 1000, 64 * 85, 4 * 64 * 85, 1000), Settings.of(options))


def test_a_billion_patches_take_linear_tasks_and_no_tiny_pieces():
    tenth, whole = planned(10**5), planned(10**6)
    assert (whole.patches, whole.shards) == (10**9, 1000)
    assert whole.tasks <= 11 * tenth.tasks and whole.smallest_piece >= SMALLEST_PIECE
    assert whole.coordinator_bytes < whole.patches / 2


@pytest.mark.parametrize(
    "options", [VOTING | {"index": "scan", "shard_size": 4000}, HISTOGRAMS | {"rule": "nearest"}]
)
def test_the_plan_is_near_what_is_built(digits, tmp_path, options):
    training, store = (
        Training.of(open_source(digits.train, digits.train_labels), options),
        Store.at(tmp_path / "m"),
    )
    plan, member = training.plan(), fit(ThreadRunner(), training, store).members[0]
    assert plan.patches == pytest.approx(300 * member["patches"], rel=0.1)
    assert plan.model_bytes == pytest.approx(sum(store.files().values()), rel=0.3)


def test_a_plan_that_cannot_fit_names_the_setting_to_change(tmp_path):
    with pytest.raises(InputError, match="lower shard_size"):
        planned(10**6).refuse_if_too_large(Store.at(tmp_path), 10**9)
    with pytest.raises(InputError, match="disk space.*lower size or patches"):
        planned(10**8).refuse_if_too_large(Store.at(tmp_path / "new/m.zarr"), 10**13)
