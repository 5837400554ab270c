import os
import re

import pytest
from sklearn.datasets import load_digits

from tests.support import Digits, write_folder


@pytest.fixture(scope="session")
def digits():
    """Real 8×8 images as uint8: 300 to train on and 100 to test."""
    data = load_digits()
    images = (data.images * (255 / 16)).round().astype("uint8")
    return Digits(images[:300], data.target[:300], images[300:400], data.target[300:400])


@pytest.fixture(scope="session")
def folders(digits, tmp_path_factory):
    """The digits as class folders of PNG files: (train, test). Do not change them."""
    root = tmp_path_factory.mktemp("digits")
    return (
        write_folder(root / "train", digits.train, digits.train_labels),
        write_folder(root / "test", digits.test, digits.test_labels),
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs the browser and sshd, so there a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("CI") and re.search("chromium|sshd", str(report.longrepr)):
        report.outcome, report.longrepr = "failed", f"CI may not skip this: {report.longrepr}"
    return report
