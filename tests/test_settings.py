from pathlib import Path

import pytest

from dpatch import InputError
from dpatch.model.training import check_recipe
from dpatch.settings import FIELDS, Settings, read_config


def test_text_and_native_values_mean_the_same():
    typed = {
        "patch-size": "7",
        "scales": "7:4:15",
        "points": "grid, Salient",
        "value_range": "0,4095",
        "memory": "2GB",
    }
    native = {
        "patch_size": 7,
        "scales": [15, 11, 7],
        "points": ("grid", "salient"),
        "value_range": (0, 4095),
        "memory": 2e9,
    }
    assert Settings.of(typed) == Settings.of(native)
    assert Settings.of(Settings.of(typed).stored()).scales == (7, 11, 15)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"patchsize": 3}, "did you mean patch_size"),
        ({"rule": "svm"}, "one of vote, kernel"),
        ({"descriptor": "sift"}, "one of pixels"),
        ({"clusters": 2.5}, "whole number"),
        ({"recall": "nan"}, "from 0.1 to 1"),
        ({"size": True}, "size cannot be True"),
        ({"whiten": "no"}, "true or false"),
        ({"scales": "9:0:20"}, "SMALLEST:STEP:LARGEST"),
        ({"value_range": "5,5"}, "rising"),
        ({"patch_size": 60, "colour": True}, "lower patch_size"),
        ({"partner": {"size": 9}}, "shares size"),
        ({"partner": {"rule": "nope"}}, "rule cannot be"),
    ],
)
def test_an_impossible_setting_is_named_with_its_mend(options, words):
    with pytest.raises(InputError, match=words):
        check_recipe(Settings.of(options))


def test_a_config_as_notepad_saves_it(tmp_path):
    (tmp_path / "a.toml").write_bytes(b'\xef\xbb\xbfrule = "vote"\r\n[partner]\r\nrule = "loglinear"\r\n')
    assert [member.rule for member in Settings.of(read_config(tmp_path / "a.toml")).members()] == [
        "vote",
        "loglinear",
    ]
    (tmp_path / "a.toml").write_text("rule = vote")
    with pytest.raises(InputError, match="line 1"):
        read_config(tmp_path / "a.toml")


def test_the_manual_lists_every_setting():
    manual = (Path(__file__).parents[1] / "docs/settings.md").read_text()
    assert [name for name in FIELDS if f"| `{name}` |" not in manual] == []
