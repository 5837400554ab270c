import csv
import json

import numpy as np
import pytest
from PIL import Image

import dpatch
from dpatch import PatchClassifier
from dpatch.errors import ClusterError, InputError
from dpatch.verbs import validate
from tests.clusters import ok, refused
from tests.images.samples import dicom, write_dicom
from tests.support import HISTOGRAMS, VOTING, cli, flags, write_folder


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def patients(digits):
    """Three noisy views of each of 40 patients, whose labels mean nothing: (images, labels, patients)."""
    rng, numbers = np.random.default_rng(0), np.tile(np.arange(40), 3)
    images = np.clip(digits.train[numbers] + rng.normal(0, 4, (120, 8, 8)), 0, 255).astype(np.uint8)
    labels = rng.permutation(["ill", "healthy"] * 20)[numbers]
    return images, labels, [f"Smith-{number:03d}" for number in numbers]


def write_table(folder, images, labels, names):
    folder.mkdir()
    for number, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{number}.png")
    rows = [f"{n}.png,{label},{name}" for n, (label, name) in enumerate(zip(labels, names, strict=True))]
    (folder / "labels.csv").write_text("\n".join(["path,label,patient_id", *rows]))
    return folder / "labels.csv"


@pytest.mark.parametrize("recipe", [VOTING, HISTOGRAMS, {"clusters": 32}])
def test_labels_drawn_for_each_patient_cannot_be_learned(patients, recipe):
    summary = PatchClassifier(**recipe).validate(*patients).summary()
    assert summary["auc_interval"][0] < 0.5 < summary["auc_interval"][1]
    assert (summary["images"], summary["groups"], summary["folds"]) == (120, 40, 5)
    assert summary["positive"] == "ill" and summary["by_group"]["groups"] == 40


def test_without_their_groups_the_same_labels_seem_learned(patients):
    assert PatchClassifier(**VOTING).validate(*patients[:2]).summary()["auc"] > 0.9


def test_a_model_stays_modest_about_labels_that_mean_nothing(patients):
    images, labels, names = patients
    classifier = PatchClassifier(**HISTOGRAMS, calibrate=True).fit(images, labels, names)
    assert classifier.predict_proba(images).max(axis=1).mean() < 0.65


def test_a_fold_is_predicted_as_by_a_fit_without_it(digits):
    images, labels = digits.train[:150], digits.train_labels[:150]
    recipe = VOTING | {"reduction": "dct", "index": "exact"}  # which learns nothing from other images
    found = PatchClassifier(**recipe).validate(images, labels, folds=3)
    held = found.folds == 1
    alone = PatchClassifier(**recipe).fit(images[~held], labels[~held]).predict_proba(images[held])
    assert np.mean(alone.argmax(axis=1) == found.predictions.probabilities[held].argmax(axis=1)) > 0.95


def test_copies_change_no_fold(digits):
    images, labels = digits.train[:100], digits.train_labels[:100]
    once = PatchClassifier(**VOTING).validate(images, labels)
    twice = PatchClassifier(**VOTING).validate(np.r_[images, images], np.r_[labels, labels])
    assert np.array_equal(twice.folds, np.tile(once.folds, 2))
    assert twice.summary()["error_rate"] == pytest.approx(once.summary()["error_rate"], abs=0.03)


def test_the_command_names_the_groups_and_writes_rows_and_a_report(patients, tmp_path):
    table = write_table(tmp_path / "images", *patients)
    (tmp_path / "images/7.png").write_bytes(b"not an image")
    words = ["validate", table, *flags(HISTOGRAMS), "--json", "--folds", 4, "--positive", "healthy"]
    done = cli(*words, "-o", "rows.csv", "--report", "report.html")
    summary = json.loads(done.out)
    assert "Groups: 40, from" in done.err and "patient_id" in done.err
    assert (summary["images"], summary["unreadable"], summary["positive"]) == (119, 1, "healthy")
    rows = [row for row in csv.DictReader((tmp_path / "rows.csv").open()) if not row["error"]]
    assert len({(row["group"], row["fold"]) for row in rows}) == 40
    assert sum(row["predicted"] != row["label"] for row in rows) == summary["errors"]
    assert all(float(row["p_ill"]) + float(row["p_healthy"]) == pytest.approx(1, abs=1e-3) for row in rows)
    assert "Cross-validation" in (tmp_path / "report.html").read_text()
    assert {path.name for path in tmp_path.iterdir()} == {"images", "rows.csv", "report.html"}
    assert json.loads(ok(*words, "--workers", 2)) == summary


def test_it_resumes_with_the_fold_that_it_was_in(folders, monkeypatch):
    words, calls, predict = ["validate", folders[1], *flags(HISTOGRAMS)], [], validate._predict_fold
    whole = ok(*words)

    def failing(job, training):
        calls.append(training)
        if len(calls) == 3:
            raise ClusterError("interrupted")
        return predict(job, training)

    monkeypatch.setattr(validate, "_predict_fold", failing)
    assert "interrupted" in refused(*words)
    assert ok(*words) == whole and len(calls) == 6


def test_what_cannot_be_validated_is_refused(patients):
    images, labels, _ = patients
    with pytest.raises(InputError, match="2 groups, too few"):
        PatchClassifier(**VOTING).validate(images, labels, labels)
    with pytest.raises(InputError, match="at least 2"):
        PatchClassifier().validate(*patients, folds=1)
    with pytest.raises(InputError, match="healthy"):
        PatchClassifier().validate(*patients, positive="sick")


def test_a_model_keeps_no_name_of_a_group_yet_knows_them_again(patients, tmp_path):
    images, labels, names = patients
    table = write_table(tmp_path / "train", images[:30], labels[:30], names[:30])
    ok("fit", table, "model", *flags(HISTOGRAMS))
    model = dpatch.load("model")
    assert len(set(model.model_.images.group_names())) == 30
    assert "Smith" not in str(model.model_.images.group_names()) + json.dumps(model.info())
    # 10 trained-on images, then 10 new patients, then 5 new images of known ones.
    test = write_table(tmp_path / "test", images[20:45], labels[20:45], names[20:45])
    summary = json.loads(ok("evaluate", "model", test, "--json"))
    assert summary["trained_on"] == {"images": 10, "groups": 15} and summary["images"] == 15
    assert summary["errors"] == np.sum(model.predict(images[30:45]) != labels[30:45])
    assert json.loads(ok("evaluate", "model", table, "--json"))["error_rate"] is None


def test_dicom_files_are_grouped_by_their_patient(patients, tmp_path):
    for number, (image, label, name) in enumerate(zip(*patients, strict=True)):
        (tmp_path / "scans" / label).mkdir(parents=True, exist_ok=True)
        write_dicom(tmp_path / "scans" / label / f"{number}.dcm", dicom(image, PatientID=name))
    assert "Groups: 40, from DICOM's PatientID" in cli("fit", "scans", "model", *flags(HISTOGRAMS)).err


def test_an_images_own_group_does_not_vouch_for_its_label(digits):
    numbers = np.tile(np.arange(150), 2)
    images, labels = np.r_[digits.train[:150], digits.train[:150] // 2 * 2], digits.train_labels[numbers]
    labels[numbers == 7] = 0
    suspects = PatchClassifier(**VOTING).fit(images, labels, numbers).audit().suspects
    assert {"image 7", "image 157"} <= {suspect.path for suspect in suspects[:6]}


@pytest.mark.parametrize("recipe", [{}, {"rule": "kernel"}, {"rule": "loglinear"}])
def test_many_images_of_one_class_do_not_drown_the_other(recipe):
    from sklearn.datasets import load_digits

    data, recalls = load_digits(), {}
    common, rare = (data.images[data.target == digit] / 16 for digit in (7, 9))
    for count in (3, 120):
        classifier = PatchClassifier(**recipe).fit(np.r_[common[:count], rare[:3]], [0] * count + [1] * 3)
        probabilities = classifier.predict_proba(rare[3:])
        recalls[count] = np.mean(probabilities[:, 1] > 0.5)
    assert recalls[120] >= recalls[3] - 0.1 and np.median(probabilities.max(axis=1)) < 0.97


def test_predict_writes_every_classes_probability(digits, folders, tmp_path):
    ok(
        "fit",
        write_folder(tmp_path / "few", digits.train[:50], digits.train_labels[:50]),
        "model",
        *flags(VOTING),
    )
    rows = list(csv.DictReader(ok("predict", "model", folders[1], "--all-classes").splitlines()))
    written = [[float(row[f"p_{digit}"]) for digit in range(10)] for row in rows]
    assert np.allclose(written, dpatch.load("model").predict_proba(folders[1]), atol=1e-4)


def test_a_store_keeps_what_its_table_says_of_groups_and_splits(patients, tmp_path):
    table = write_table(tmp_path / "images", *patients)
    ok("ingest", table, "store")
    for given in ("store", dpatch.open_store("store")):
        assert PatchClassifier(**VOTING).validate(given, folds=2).summary()["groups"] == 40
    header, *rows = table.read_text().splitlines()
    splits = [f"{row},{'train' if number < 100 else 'test'}" for number, row in enumerate(rows)]
    table.write_text("\n".join([f"{header},split", *splits]))
    ok("ingest", table, "mixed")
    assert "ingested again" in refused("fit", "mixed", "model")
    ok("fit", "store", "model", *flags(HISTOGRAMS))
    ok("remove", "model", table, "--where", "split=test")
    assert dpatch.load("model").info()["images"] == 100
