"""`validate` on a table of patients' images: beside a loop of scikit-learn, with random labels, and with copies.

python benchmarks/validation.py DATA/chest-patients/labels.csv [DRAWS]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import machine, timed
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict

from dpatch import PatchClassifier


def report(title, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        evaluation, seconds = timed(PatchClassifier(workdir=folder).validate, *arguments)
    summary = evaluation.summary()
    intervals = {"error_rate": "interval"} | {
        name: f"{name}_interval" for name in ("balanced_error_rate", "auc")
    }
    figures = (
        f"{name} {summary[name]:.3f} {np.round(summary[interval], 3)}" for name, interval in intervals.items()
    )
    print(f"{title}: {', '.join(figures)}, {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    print(machine())
    table = pd.read_csv(sys.argv[1])
    paths = np.array([str(Path(sys.argv[1]).parent / path) for path in table.path])
    labels, groups = table.label.to_numpy(str), table.group.to_numpy(str)
    PatchClassifier().fit(paths[::4], labels[::4])  # loads the kernels
    report("validate", sys.argv[1])
    folds, options = (
        StratifiedGroupKFold(5),
        {"groups": groups, "params": {"groups": groups}, "method": "predict_proba"},
    )
    found, seconds = timed(cross_val_predict, PatchClassifier(), paths, labels, cv=folds, **options)
    second = labels == max(labels)
    balanced = 1 - balanced_accuracy_score(second, found.argmax(axis=1))
    print(
        f"scikit-learn: balanced_error_rate {balanced:.3f}, "
        f"auc {roc_auc_score(second, found[:, 1]):.3f}, {seconds:.0f} s"
    )
    report("every image twice", np.r_[paths, paths], np.r_[labels, labels], np.r_[groups, groups])
    for seed in range(int(sys.argv[2]) if sys.argv[2:] else 10):
        patients = np.unique(groups, return_inverse=True)[1]
        report(
            "random labels",
            paths,
            np.random.default_rng(seed).integers(2, size=patients.max() + 1)[patients],
            groups,
        )
