"""Ordinary files that could be read as other data than they hold."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from openpyxl import Workbook
from PIL import Image

from facefront import InputError, export, tune
from facefront.classify.classifier import InputSchema
from facefront.classify.metrics import compute_subgroup_metrics
from facefront.data.dataset import Roles
from facefront.data.encoding import Categories, Encoding
from facefront.data.reading import handle_missing_labels, read_data

pytestmark = pytest.mark.filterwarnings("error")

X = [[1.5, 2], [3, 4.25], [5, 6], [7, 9]]
ROWS = "1.5 2 0\n3 4.25 1\n5 6 0\n7 9 1\n"
COMMAS, TABS = ROWS.replace(" ", ","), ROWS.replace(" ", "\t")
ARFF = "@attribute a real % cm\n@attribute b real\n@attribute c {0,1} % it's {x}\n@data\n"


def read(tmp_path, text, name="t.txt", **roles):
    (tmp_path / name).write_text(text)
    return read_data(tmp_path / name, Roles.given(**roles))


def column_table(cells):
    return "c,label\n" + "".join(f"{cell},a\n" for cell in cells)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.txt", "# a b label\n" + ROWS),
        ("t.txt", "# a,b,label\n" + ROWS),
        ("t.txt", "# a,b,label\n" + COMMAS),
        ("t.txt", "#\ta\tb\tlabel\n" + TABS),
        ("t.txt", "# Sizes, in cm\n#\n# a b label\n# ---\n" + ROWS + "# the end\n"),
        ("t.txt", "# made by hand\na b label\n" + ROWS),
        ("t.txt", "# made, by, hand\n" * 60 + "a,b,label\n" + COMMAS),
        ("t.txt", "a\tb\tlabel\n" + TABS.replace("3\t", "3\t\t")),
        ("t.txt", "a\tb\tlabel\n" + TABS.replace("\t0", "\t\t0").replace("\t1", "\t\t1")),
        ("t.arff", ARFF + TABS),
        ("t.arff", ARFF + ROWS),
        ("t.arff", ARFF + COMMAS.replace("1\n", "1 % checked, twice\n")),
    ],
)
def test_comments_and_extra_tabs_give_the_clean_columns(tmp_path, name, text):
    data = read(tmp_path, text, name)
    assert (data.feature_names, data.features.tolist()) == (("a", "b"), X)
    assert data.labels().tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize("text", ["# a b c\n" + ROWS, TABS.replace("3\t", "3\t\t\t")])
def test_so_they_do_without_a_header(tmp_path, text):
    assert read(tmp_path, text, header=False).features.tolist() == X


def test_a_long_line_is_named_and_not_the_others(tmp_path):
    with pytest.raises(InputError, match="line 3: '0' stands in column 4"):
        read(tmp_path, COMMAS.replace("5,6", "5,,6"), header=False)


@pytest.mark.parametrize("name", ["#", "# of rooms"])
def test_a_column_may_be_named_with_a_hash(tmp_path, name):
    assert read(tmp_path, f"{name},b,label\n{COMMAS}", id="").feature_names == (name, "b")


def test_a_model_whose_column_starts_with_a_hash_still_finds_it(tmp_path):
    (tmp_path / "t.csv").write_text("# a,b,label\n" + COMMAS)
    inputs = InputSchema(Roles("label"), ("# a", "b"), header=("# a", "b", "label"))
    assert inputs.read(tmp_path / "t.csv").features.tolist() == X


def test_a_second_header_is_refused_by_its_line(tmp_path):
    rows = "early,bus,a\nlate,car,b\n" * 6
    with pytest.raises(InputError, match="line 2 looks like a second header"):
        read(tmp_path, "Q1,Q2,label\nWhen?,How?,Who?\n" + rows)
    assert len(read(tmp_path, "Q1,Q2,label\nnever,foot,a\n" + rows)) == 13


@pytest.mark.parametrize(
    ("cells", "declared"),
    [
        (["None", "Mild", "Severe", ""], False),
        (["1.1", "1.10", "01", "1"], True),
        (["1.1", "1.10", "none of them", "other", "unsure"], False),
        (["AA", "Aa", "aa"], False),
        (["Polish", "polish", "polish."], True),
        (["EU", "NA", "APAC", ""], False),
    ],
)
def test_categories_that_differ_stay_apart(tmp_path, cells, declared):
    with warnings.catch_warnings(action="ignore" if "other" in cells else "error"):
        data = read(tmp_path, column_table(cells), categorical="c" if declared else None)
    inputs = InputSchema.from_table(data)
    new = inputs.read({"c": cells})
    for dataset in (data, new):
        np.testing.assert_array_equal(inputs.prepare(dataset)[1], np.eye(len(cells)))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_an_onnx_export_keeps_them_apart_too(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    cells, labels = ["A", "a", "None", ""], [*"wxyz"]
    tune({"c": cells * 4, "label": labels * 4}, tmp_path / "run", folds=2, max_evaluations=4)
    export(tmp_path / "run", to="onnx", out=tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    text = np.array([*cells, "?"], object)[:, None]
    assert session.run(["label"], {"text": text})[0].tolist() == [*labels, "z"]


def test_spellings_of_a_word_are_one_category_with_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="'c=Male', 'c=male.' count as"):
        data = read(tmp_path, column_table(["male", "Male", "male.", " female", "male", "?", "NA"]))
    assert data.categories == {0: ("male", "female")}


def test_a_model_without_such_categories_matches_them_loosely():
    encoding = Encoding(np.zeros(1), np.zeros(0, np.int64), (Categories(0, ("", "1.1", "Aa")),))
    inputs = InputSchema(Roles(), ("c",), encoding=encoding)
    new = inputs.read({"c": ["None", "1.10", "AA."]})
    np.testing.assert_array_equal(inputs.prepare(new)[1], np.eye(3))


def test_the_visible_sheet_is_read_and_a_merged_cell_fills_its_rows(tmp_path):
    workbook = Workbook()
    draft, sheet = workbook.active, workbook.create_sheet("Data")
    draft.title, draft.sheet_state = "Draft", "hidden"
    for row in [["a", "label"], [9, "z"]]:
        draft.append(row)
    for row in [["Sizes"], ["a", "label"], [1, "x"], [2], [3, "y"], [4], [5]]:
        sheet.append(row)
    for cells in ("A1:B1", "B3:B4", "B5:B7"):
        sheet.merge_cells(cells)
    workbook.save(path := tmp_path / "t.xlsx")
    assert read_data(path).labels().tolist() == [*"xxyyy"]
    inputs = InputSchema.from_table(read_data(path, Roles(sheet="draft")))
    assert inputs.read(path).labels().tolist() == ["z"]
    assert len(inputs.read(path, Roles(sheet="Data"))) == 5
    with pytest.raises(InputError, match="no sheet 'b'; it has 'Draft', 'Data'"):
        read_data(path, Roles(sheet="b"))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("n", np.arange(30)),
        ("n", np.delete(np.arange(33, 0, -1), [4, 9, 20])),
        ("n", np.arange(30) * 7 % 30),
        ("PassengerId", np.arange(30) * 90),
        ("sample no.", np.arange(30) ** 2),
    ],
)
def test_a_column_that_numbers_the_rows_is_left_out(name, values):
    table = pd.DataFrame({name: values, "area": np.arange(30) ** 2, "label": "a"})
    with pytest.warns(UserWarning, match=f"left out .* '{name}' numbers the rows"):
        assert read_data(table).feature_names == ("area",)
    assert read_data(table, Roles(id="")).feature_names == (name, "area")
    assert InputSchema(Roles(), (name,)).read(table).features.ravel().tolist() == values.tolist()


def test_an_id_that_recurs_gets_a_warning():
    with pytest.warns(UserWarning, match="'user_id' looks like an id"):
        read_data({"user_id": np.arange(30) // 3, "label": ["a"] * 30})


@pytest.mark.parametrize("labels", [["cat", "?", "dog"], ["cat", "NA", "dog"], [0, "None", 1]])
def test_a_mark_for_a_missing_label_is_no_class_unless_asked(labels):
    table = {"a": [1, 2, 3], "label": labels}
    with pytest.raises(InputError, match=r"row 2: the label .* `drop_unlabelled=True`"):
        read_data(table)
    assert len(read_data(table, Roles(categorical=("label",))).labels()) == 3
    new = read_data(table, training=False)
    assert len(handle_missing_labels(new, drop=False, classes=labels)) == 3


def test_a_label_too_long_for_a_class_is_refused_by_its_line(tmp_path):
    with pytest.raises(InputError, match="line 3 has 20,000 characters in a label"):
        read(tmp_path, f"a,label\n1,x\n2,{'y' * 20_000}\n").labels()


def test_crops_of_one_source_are_a_group(tmp_path):
    (tmp_path / "x").mkdir()
    for name in "123":
        Image.new("L", (4, 4)).save(tmp_path / f"x/{name}.png")
    text = "file,label,source\nx/1.png,x,a.jpg\nx/2.png,x,a.jpg\nx/3.png,x,b.mp4\n"
    (tmp_path / "crops.csv").write_text(text)
    for source in (tmp_path, tmp_path / "crops.csv"):
        with pytest.warns(UserWarning, match="2 sources stay in one fold"):
            assert read_data(source).groups.tolist() == ["a.jpg", "a.jpg", "b.mp4"]
        assert read_data(source, Roles(ignore=("source",))).groups is None
    assert read(tmp_path, text.replace("a.jpg", "flickr")).groups is None


@pytest.mark.parametrize("shape", [(64, 3), (3, 64), (128, 9)])
def test_a_sensors_samples_are_features(tmp_path, shape):
    samples = np.random.default_rng(0).normal(size=(5, *shape))
    np.savez(tmp_path / "d.npz", X=samples)
    with pytest.warns(UserWarning, match="too narrow for images"):
        inputs = InputSchema.from_table(read_data(tmp_path / "d.npz"))
    for data in (tmp_path / "d.npz", samples):
        np.testing.assert_array_equal(inputs.read(data).features, samples.reshape(5, -1))
    assert read_data(tmp_path / "d.npz", training=False).has_images  # for a model of images


def test_images_with_negative_values_get_a_warning(tmp_path):
    np.savez(tmp_path / "d.npz", X=np.random.default_rng(0).normal(size=(5, 30, 20)))
    with pytest.warns(UserWarning, match="negative values, and is read as images"):
        assert read_data(tmp_path / "d.npz").has_images


def test_a_long_value_takes_no_room_in_other_rows_of_a_subgroup():
    subgroups, labels = np.array(["a"] * 999 + ["b" * 20_000], object), np.zeros(1000, int)
    tracemalloc.start()
    compute_subgroup_metrics(subgroups, labels, labels, np.array([0]))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 5e6
