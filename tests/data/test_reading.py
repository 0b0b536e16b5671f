import zipfile

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import dump_svmlight_file

from facefront.data.dataset import Roles
from facefront.data.formats import arrays as array_formats
from facefront.data.reading import read_data

pytestmark = pytest.mark.filterwarnings("error")


def make_images(folder, *names):
    for shade, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (6, 4), shade).save(folder / name, "PNG")


def write(path, text):
    path.write_text(text)
    return path


def test_class_folders(tmp_path):
    make_images(tmp_path, "car/a.png", "car/old/b.JPG", "train/照片 é.png")
    (tmp_path / "car" / "Thumbs.db").touch()
    data = read_data(tmp_path)
    assert data.names.tolist() == ["car/a.png", "car/old/b.JPG", "train/照片 é.png"]
    assert data.labels().tolist() == ["car", "car", "train"]
    assert data.splits is None
    np.testing.assert_array_equal(data.load_image(2), np.full((4, 6), 2))


def test_split_folders(tmp_path):
    make_images(tmp_path, "Train/0/a.png", "Train/1/a.png", "validation/1/a.png")
    data = read_data(tmp_path)
    assert data.splits.tolist() == ["train", "train", "val"]
    assert data.labels().tolist() == [0, 1, 1]
    make_images(tmp_path, "other/1/a.png")
    with pytest.raises(ValueError, match="splits beside 'other'"):
        read_data(tmp_path)


def test_bare_images_have_no_labels(tmp_path):
    make_images(tmp_path, "a.png", "b.png")
    assert len(read_data(tmp_path)) == 2
    assert read_data(tmp_path / "b.png").load_image(0).max() == 1
    with pytest.raises(ValueError, match="has no labels"):
        read_data(tmp_path).labels()
    make_images(tmp_path, "cat/c.png")
    with pytest.raises(ValueError, match=r"a\.png has no label \(2 of 3"):
        read_data(tmp_path).labels()


def test_a_list_of_images(tmp_path):
    make_images(tmp_path, "in/a.png", "in/b.png")
    text = "File,Gender,person,split,Eye X,eye_y,age\n"
    text += "in\\a.png,f,p1,Test,1.5,2,3\nin/b.png,m,p2,train,,,4\n"
    data = read_data(write(tmp_path / "l.csv", text), Roles(label="gender", group="person"))
    assert data.files.tolist() == [tmp_path / "in/a.png", tmp_path / "in/b.png"]
    assert data.labels().tolist() == ["f", "m"]
    assert data.groups.tolist() == ["p1", "p2"]
    assert data.splits.tolist() == ["test", "train"]
    assert data.landmark_names == ("eye",)
    np.testing.assert_array_equal(data.landmarks, [[[1.5, 2]], [[np.nan, np.nan]]])
    last = data.take([False, True])
    assert (len(last), last.column("AGE").tolist(), last.load_image(0).max()) == (1, ["4"], 1)
    assert last.place(0).endswith("line 3")


def test_boxes_are_gathered_by_image(tmp_path):
    text = "file,x,y,width,height\na.png,1,2,3,4\nb.png,,,,\nc.png\na.png,5,6,7,8\n"
    data = read_data(write(tmp_path / "l.csv", text))
    assert data.roles.label is None
    boxes = {path.name: found.tolist() for path, found in data.boxes_by_image().items()}
    assert boxes == {"a.png": [[1, 2, 3, 4], [5, 6, 7, 8]], "b.png": [], "c.png": []}


@pytest.mark.parametrize("box", ["1,2,3,", "1,2,0,4", "1,2,wide,4"])
def test_an_invalid_box_is_refused_by_line(tmp_path, box):
    with pytest.raises(ValueError, match="line 2"):
        read_data(write(tmp_path / "l.csv", f"file,x,y,width,height\na.png,{box}\n"))


def test_broken_files_are_named_and_the_rest_go_on(tmp_path):
    make_images(tmp_path, "a.png", "d.png")
    (tmp_path / "b.png").write_bytes((tmp_path / "a.png").read_bytes()[:30])
    errors = []
    data = read_data(write(tmp_path / "l.csv", "file\na.png\nb.png\nc.png\nd.png\n"))
    assert [row for row, _ in data.iter_images(errors.append)] == [0, 3]
    assert "b.png" in str(errors[0])
    assert "c.png" in str(errors[1])


def test_a_table_keeps_role_columns_out_of_its_features(tmp_path):
    path = write(
        tmp_path / "t.csv", "name,a,note,b,Class,split\n007,1,x,2,-1,train\n8,3,,4,1,val\n"
    )
    data = read_data(path, Roles(id="name", ignore=("note",)))
    assert data.feature_names == ("a", "b")
    assert data.features.tolist() == [[1, 2], [3, 4]]
    assert data.ids.tolist() == ["007", "8"]
    assert data.labels().tolist() == [-1, 1]
    assert data.column("b").tolist() == ["2", "4"]
    with pytest.raises(ValueError, match="no column 'kind'; it has 'name', 'a'"):
        read_data(path, Roles(label="kind"))


def test_columns_are_matched_to_a_models_by_name(tmp_path):
    path = write(tmp_path / "t.csv", "B ,note,a,y\n2,x,1,3\n")
    data = read_data(path, Roles(label="kind"), features=("a", "b", "y"), training=False)
    assert data.features.tolist() == [[1, 2, 3]]
    assert data.roles.label is None
    with pytest.raises(ValueError, match="was trained on: 'c'"):
        read_data(path, features=("a", "c"))
    spectrum = read_data(write(path, "410,400\n2,1\n"), features=("400", "410"))
    assert spectrum.features.tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("cells", "known", "labels"),
    [
        (["male", "Male", " male", "a  b", "a b"], [], ["male"] * 3 + ["a  b"] * 2),
        (["1", "1.0", "+1", "-1"], [], [1, 1, 1, -1]),
        (["MALE", "other"], ["female", "male"], ["male", "other"]),
        (["1.0"], [0, 1], [1]),
        (["no", "no.", "no", "\uff4e\uff4f", "etc."], [], ["no"] * 4 + ["etc."]),
    ],
)
def test_one_class_gets_one_spelling_with_a_warning(tmp_path, cells, known, labels):
    data = read_data(write(tmp_path / "t.csv", "a,label\n" + "".join(f"1,{c}\n" for c in cells)))
    with pytest.warns(UserWarning, match="are one class"):
        assert data.labels(known).tolist() == labels


def test_labels_that_only_resemble_integers_stay_text(tmp_path):
    assert read_data(write(tmp_path / "t.csv", "a,y\n1,01\n1,1\n")).labels().tolist() == ["01", "1"]
    assert read_data(write(tmp_path / "t.csv", "a,y\n1,1\n")).labels(["1", "x"]).tolist() == ["1"]


def test_an_unknown_split_is_refused(tmp_path):
    with pytest.raises(ValueError, match="line 3: the split 'tset'"):
        _ = read_data(write(tmp_path / "t.csv", "a,split\n1,train\n2,tset\n")).splits


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_as_scikit_learn_writes_it(tmp_path, zero_based):
    X = np.array([[1, 0, 2.5], [0, -3, 0]])
    dump_svmlight_file(X, [1, -1], str(tmp_path / "a1a"), zero_based=zero_based, comment="hello")
    data = read_data(tmp_path / "a1a")
    np.testing.assert_array_equal(data.features, X)
    assert data.labels().tolist() == [1, -1]


def test_a_libsvm_test_file_lines_up_with_training(tmp_path):
    names = read_data(write(tmp_path / "train", "+1 0:1 1:2 3:4\n")).feature_names
    test = read_data(write(tmp_path / "test", "-1 1:5 2:6\n"), features=names)
    assert test.features.tolist() == [[0, 5, 6, 0]]
    with pytest.warns(UserWarning, match="not trained on, such as 9"):
        test = read_data(write(tmp_path / "test", "-1 1:5 9:6\n"), features=names)
    assert test.features.tolist() == [[0, 5, 0, 0]]


def test_npz_of_images_and_of_features(tmp_path):
    X = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    extras = {"y": [1.0, 0.0], "split": [b"train", b"extern"], "groups": [7, 8], "age": [3, 4]}
    np.savez(tmp_path / "d.npz", X=X / 255, **extras)
    data = read_data(tmp_path / "d.npz")
    np.testing.assert_array_equal(data.load_image(1), X[1], strict=True)
    assert data.labels().tolist() == [1, 0]
    assert data.splits.tolist() == ["train", "extern"]
    assert (data.groups.tolist(), data.column("age").tolist()) == (["7", "8"], ["3", "4"])
    np.savez(tmp_path / "d.npz", X=X.reshape(2, 12))
    assert read_data(tmp_path / "d.npz").features.shape == (2, 12)
    with pytest.raises(ValueError, match="12 features, and the model was trained on 2"):
        read_data(tmp_path / "d.npz", features=("a", "b"))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"data": [[1]]}, "no array 'X'; it has 'data'"),
        ({"X": [1, 2]}, "X must hold numbers"),
        ({"X": [[1], [2]], "y": [1]}, r"y has the shape \(1,\)"),
        ({"X": [[1, 2], [3, np.inf]]}, "row 2: column 2 holds inf"),
        ({"X": [[1]], "y": np.array(["a"], object)}, r"astype\(str\)"),
    ],
)
def test_an_invalid_npz_is_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        read_data(tmp_path / "d.npz")


def test_limits(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="2,000,000,000 features, past the limit"):
        read_data(write(tmp_path / "wide", "1 2000000000:1\n"))
    with pytest.raises(ValueError, match="bytes of numbers, past the limit"):
        read_data(write(tmp_path / "large", "1 1000000:1\n" * 3000))
    rows = "".join(f"1,{row}\n" for row in range(1001))
    with pytest.raises(ValueError, match="1,001 classes, past the limit"):
        read_data(write(tmp_path / "t.csv", "a,label\n" + rows)).labels()
    monkeypatch.setattr(array_formats, "MAX_ARRAY_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "d.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("X.npy", bytes(2000))
    with pytest.raises(ValueError, match="2,000 bytes of arrays, past the limit"):
        read_data(tmp_path / "d.npz")


def test_the_fingerprint_follows_contents_and_not_place(tmp_path):
    make_images(tmp_path / "a", "cat/1.png", "dog/1.png")
    before = read_data(tmp_path / "a").fingerprint()
    moved = (tmp_path / "a").rename(tmp_path / "b")
    assert read_data(moved).fingerprint() == before
    make_images(moved, "dog/1.png")
    after = read_data(moved).fingerprint()
    assert [part for part in before if before[part] != after[part]] == ["pictures"]


def test_the_fingerprint_follows_which_file_each_row_names(tmp_path):
    make_images(tmp_path, "a.png", "b.png")
    first, second = (
        read_data(write(tmp_path / "l.csv", f"file\na.png\nb.png\n{last}\n")).fingerprint()
        for last in ("a.png", "b.png")
    )
    assert first != second
