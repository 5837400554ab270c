"""`loglinear` on Fashion-MNIST's 60,000 images, with each kind of garment cut into 100 classes by k-means.

python benchmarks/many_classes.py
"""

import numpy as np
from common import fashion, machine, timed
from sklearn.cluster import MiniBatchKMeans

import dpatch


def fine_labels(images, kinds, tests, test_kinds):
    labels, test_labels = np.zeros(len(images), int), np.zeros(len(tests), int)
    for kind in range(10):
        own, asked = (
            some[their == kind].reshape(-1, 784).astype(np.float32)
            for some, their in ((images, kinds), (tests, test_kinds))
        )
        means = MiniBatchKMeans(100, n_init=1, max_iter=5, random_state=0).fit(own)
        labels[kinds == kind], test_labels[test_kinds == kind] = (
            100 * kind + means.predict(some) for some in (own, asked)
        )
    return labels, test_labels


if __name__ == "__main__":
    (images, kinds), (tests, test_kinds) = fashion("train"), fashion("t10k")
    labels, test_labels = fine_labels(images, kinds, tests, test_kinds)
    model = dpatch.PatchClassifier("deselaers2005", height=28, patch_size=7, salient_points=100)
    seconds = timed(model.fit, images, labels)[1]
    print(machine(), f"dpatch {dpatch.__version__}", model.info()["members"], sep="\n")
    print(f"{len(set(labels))} classes: fit {seconds:.0f} s, error {1 - model.score(tests, test_labels):.1%}")
