"""Reports of real runs, read as a browser would read them."""

import base64
import csv
import io
import json
import re
import shlex
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

ODD_NAMES = ["<b>x</b>", "$x$", "_x", "人脸", "a & 'b' \"c\"", "long" * 60]
QUICK = ["--generations", 2, "--population", 3, "--iterations", 10]


class Report(HTMLParser):
    """A report's text, tags, table rows, images and commands. It must load nothing else."""

    def __init__(self, folder):
        super().__init__()
        self.summary = json.loads((folder / "summary.json").read_text())
        self.tags, self.rows, self.images, self._pieces = [], [], [], []
        source = (folder / "report.html").read_text(encoding="utf-8")
        self.feed(source)
        self.text = " ".join("".join(self._pieces).split())
        assert not re.search(r"href=|url\(|@import|<script", source)
        assert not re.search(r"\b(nan|None|inf)\b", self.text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self._start = len(self._pieces)
        if tag == "tr":
            self.rows.append([])
        if tag == "img":
            kind, content = re.fullmatch(
                "data:image/(.*);base64,(.*)", dict(attributes)["src"]
            ).groups()
            read = ElementTree.parse if kind == "svg+xml" else Image.open
            self.images.append(read(io.BytesIO(base64.b64decode(content))))

    def handle_data(self, data):
        self._pieces.append(data)

    def handle_endtag(self, tag):
        inside = "".join(self._pieces[self._start :]).strip()
        if tag in ("td", "th"):
            self.rows[-1].append(inside)
        if tag == "pre":
            self.command = shlex.split(inside)

    @property
    def charts(self):
        return [image for image in self.images if isinstance(image, ElementTree.ElementTree)]


@pytest.fixture
def report(run, tmp_path):
    """Run a search into a folder whose name a shell would misread, and give its report."""

    def report(*arguments, out="it's $HOME <i>"):
        result = run(*arguments, "--out", tmp_path / out)
        assert result.status == 0, result.err
        assert str(tmp_path / out / "report.html") in result.err
        return Report(tmp_path / out)

    return report


def write_table(path, classes, rows=30, noise=1.0):
    rng = np.random.default_rng(0)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["<u>telling</u>", "noise", "<s>site</s>", "label"])
        for row in range(rows):
            for number, name in enumerate(classes):
                values = rng.normal((2 * number, 0), noise).round(3)
                writer.writerow([*values, ODD_NAMES[row % 2], name])
    return path


def write_windows(path, rows=slice(None)):
    rng = np.random.default_rng(0)
    windows = rng.integers(0, 200, (400, 8, 12), np.uint8)
    windows[::2, 3:5, 4:8] += 40
    split = np.repeat(["train", "val", "test", "extern"], 100)
    np.savez(path, X=windows[rows], y=np.tile([1, 0], 200)[rows], split=split[rows])
    return windows


def tuning(data, *more):
    return "tune", data, "--ignore", "<s>site</s>", "--folds", 2, *more


def test_tune_keeps_names_as_text_and_its_command_works(report, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table(tmp_path / "my data.csv", ODD_NAMES)
    page = report(*tuning("my data.csv", "--holdout", 0.3, "--max-evaluations", 12))
    test = page.summary["test"]
    assert f"{test['accuracy']:.1%} accuracy on unseen rows" in page.text
    assert set(test["classes"]) == set(ODD_NAMES)
    for name, counts in zip(test["classes"], test["confusion"], strict=True):
        assert [name, *map(str, counts)] in page.rows
    for name, group in test["subgroups"]["<s>site</s>"].items():
        assert [name, str(group["rows"]), f"{1 - group['accuracy']:.1%}", ""] in page.rows
    assert not {"i", "s", "u"} & set(page.tags)
    assert len(page.charts) == 3

    monkeypatch.chdir(tmp_path.parent)
    predicted = run(*page.command[1:])
    assert (predicted.status, len(predicted.out.splitlines())) == (0, 1 + 30 * len(ODD_NAMES))


def test_tune_with_one_pair_and_no_test_rows(report, tmp_path):
    data = write_table(tmp_path / "data.csv", "ab")
    page = report(*tuning(data, "--max-evaluations", 1, "--scoring", "f1_macro"))
    assert f"{page.summary['cv_score']:.4f} f1 macro in cross-validation" in page.text
    assert "no test rows" in page.text
    assert "no better than guessing" not in page.text
    assert "tried 1 pair of" in page.text


def test_an_edge_is_warned_of_with_a_range_that_helps(report, tmp_path):
    data = write_table(tmp_path / "data.csv", "aba", noise=0.5)
    search = tuning(data, "--method", "grid", "--gamma-range", 0.01, 0.02)
    narrow = report(*search, "--c-range", 0.001, 50)
    advice = re.search(r"best C is on an edge.*? (--c-range \S+ \S+)\.( |$)", narrow.text)[1]
    wider = report(*search, *advice.split(), out="wider")
    assert wider.summary["cv_score"] > narrow.summary["cv_score"]
    assert "best C is on an edge" not in wider.text


def test_a_model_that_only_guesses_is_called_that(report, tmp_path):
    data = write_table(tmp_path / "data.csv", "aab", noise=100)
    page = report(*tuning(data, "--c-range", 0.001, 0.01, "--max-evaluations", 2))
    assert "no better than guessing" in page.text


def test_many_classes_get_their_commonest_mistakes_for_a_matrix(report, tmp_path):
    data = write_table(tmp_path / "data.csv", [f"c{number}" for number in range(25)], rows=8)
    page = report(*tuning(data, "--holdout", 0.5, "--max-evaluations", 2))
    names, confusion = list(page.summary["test"]["classes"]), page.summary["test"]["confusion"]
    listed = [row for row in page.rows if row[0] in names and row[1] in names]
    counts = [confusion[names.index(row[0])][names.index(row[1])] for row in listed]
    wrong = np.array(confusion)[~np.eye(25, dtype=bool)]
    assert [int(row[2]) for row in listed] == counts == sorted(wrong, reverse=True)[:20]


def test_evolve_shows_the_windows_that_predict_gets_wrong(report, run, tmp_path):
    windows = write_windows(tmp_path / "windows.npz")
    page = report("evolve", tmp_path / "windows.npz", *QUICK)
    assert f"errs on {page.summary['chosen']['error']['extern']:.1%} of unseen" in page.text
    assert len(page.charts) == 3
    for network in page.summary["front"]:
        errors = [*network["error"].values(), network["int8_error"]["extern"]]
        cells = [str(network["bytes"]), str(network["inputs"]), *(f"{e:.1%}" for e in errors)]
        assert any(row[0].startswith(network["file"]) and row[3:] == cells for row in page.rows)

    labels = [int(row["label"]) for row in csv.DictReader(run(*page.command[1:]).out.splitlines())]
    wrong = {windows[row].tobytes() for row in range(300, 400) if labels[row] == row % 2}
    shown = {image.tobytes() for image in page.images if getattr(image, "mode", "") == "L"}
    assert wrong
    assert shown & {window.tobytes() for window in windows} == wrong


def test_evolve_with_limits_and_one_class_in_extern(report, tmp_path):
    write_windows(tmp_path / "windows.npz", rows=np.r_[:300, 300:400:2])
    limits = ["--cost", "connections", "--max-cost", 5000, "--max-error", 0.4]
    page = report("evolve", tmp_path / "windows.npz", "--selection", "scalar", *QUICK, *limits)
    assert "within 40.0% error, or else the most accurate." in page.text
    assert "limit on its size was 5,000" in page.text
    assert "Class 0 taken for 1: 0 of 0" in page.text


def test_evolve_on_a_table_with_no_generations(report, tmp_path):
    data = write_table(tmp_path / "data.csv", ODD_NAMES[:2], rows=100)
    page = report("evolve", data, "--ignore", "<s>site</s>", "--generations", 0, "--population", 1)
    assert "nothing evolved" in page.text
    assert "Class $x$ taken for <b>x</b>" in page.text
    columns = [row[0] for row in page.rows if row[0] in ("<u>telling</u>", "noise")]
    assert columns == ["<u>telling</u>"]


def test_evolve_counts_the_mistakes_of_each_of_three_classes(report, run, tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(600) % 3
    images = rng.integers(0, 200, (600, 6, 6), np.uint8)
    images[np.arange(600), 2, 1 + labels] += 50
    split = np.repeat(["train", "test", "extern"], [480, 60, 60])
    np.savez(tmp_path / "dots.npz", X=images, y=labels, split=split)
    page = report("evolve", tmp_path / "dots.npz", "--generations", 0, "--dense-start", 2)
    said = [int(row["label"]) for row in csv.DictReader(run(*page.command[1:]).out.splitlines())]
    for label in range(3):
        answers = np.array(said)[540 + label :: 3]
        wrong = answers[answers != label]
        usually = np.bincount(wrong).argmax()
        assert f"Class {label} mostly taken for {usually}: {len(wrong)} of 20" in page.text


@pytest.mark.parametrize(("trials", "noise"), [(4, 1.0), (1, 0.01)], ids=["usual", "no errors"])
def test_study_has_the_papers_tables(report, tmp_path, trials, noise):
    data = write_table(tmp_path / "data.csv", "ab", rows=100, noise=noise)
    sizes = ["--trials", trials, "--reference-trainings", 1, "--reference-iterations", 20]
    page = report("study", data, "--ignore", "<s>site</s>", "--dense-start", 3, *QUICK, *sizes)
    pair = page.summary["indicators"]["test"]["pairs"]["scalar_vs_pruning"]
    row = next(row for row in page.rows if row[:2] == ["Scalar fitness", "Pruning"])
    assert row[3] == f"{pair['delta']['median']:.3f} ± {pair['delta']['mad']:.3f}"
    assert row[6] == f"{pair['p_value']:.2g}"
    files = [row[0] for row in page.rows if row[0].startswith("front/")]
    assert files == [network["file"] for network in page.summary["front"]]
    assert ("Too few trials" in page.text) == (trials == 1)
    assert len(page.charts) == 5


def test_a_report_that_fails_costs_only_the_report(report, run, tmp_path, monkeypatch):
    data, out = write_table(tmp_path / "data.csv", "ab"), tmp_path / "run"
    search = (*tuning(data, "--max-evaluations", 2), "--resume")
    with monkeypatch.context() as patch:
        patch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: 1 / 0)
        result = run(*search, "--out", out)
    assert result.status == 0
    assert "warning: the model and summary are saved" in result.err
    assert "browser" not in result.err
    assert run("predict", out, data).status == 0
    assert report(*search, out="run").charts


@pytest.mark.slow
def test_using_a_model_imports_nothing_that_reports_need():
    code = "from facefront import Detector, evaluate, predict\nimport facefront.cli.main\n"
    code += "import sys; print({'jinja2', 'matplotlib'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
