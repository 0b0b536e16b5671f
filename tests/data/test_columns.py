"""Tables as they are published: other formats, text, blanks, and faults among numbers."""

import gzip
import io
import warnings
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.lib import format as npy
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder

from facefront import InputError
from facefront.data.cells import natural_sort_key
from facefront.data.dataset import Roles
from facefront.data.encoding import Encoding
from facefront.data.reading import read_data

pytestmark = pytest.mark.filterwarnings("error")

FRAME = pd.DataFrame(
    {
        "size": [1.5, 3.25, np.nan, 7, 2, 4.5],
        "color": ["red", "dark green", "red", None, "blue", "red"],
        "ripe": [True, False, True, True, False, False],
        "label": list("abaabb"),
    }
)
CSV = FRAME.to_csv(index=False)
ARFF = """% a comment
@RELATION fruit
@attribute size numeric
@attribute 'color' {red, 'dark green', blue}
@attribute ripe real
@attribute kind {a,b}
@data
1.5,red,1,a
3.25, 'dark green',0,b
{0 ?, 2 1}
7,?,1,a
2,blue,0,b
{0 4.5, 3 b}
"""
R_TABLE = FRAME.to_csv(sep=" ", na_rep="NA", index_label=False).replace("True", "TRUE")

WRITERS = {
    "t.csv": lambda path: path.write_text(CSV),
    "spaced.data": lambda path: path.write_text(
        FRAME.to_csv(index=False, na_rep="?").replace(",", ", ")
    ),
    "t.CSV.gz": lambda path: path.write_bytes(gzip.compress(CSV.encode())),
    "t.tsv.xz": lambda path: FRAME.to_csv(path, sep="\t", index=False),
    "t.xlsx": lambda path: FRAME.to_excel(path, index=False, startrow=2),
    "t.parquet": lambda path: FRAME.set_axis([9, 7, 5, 3, 1, 0]).to_parquet(path),
    "t.arff": lambda path: path.write_text(ARFF),
    "r.txt": lambda path: path.write_text(R_TABLE),
    "footer.csv": lambda path: path.write_text(CSV + "Total,,3,\n\nSource: a market\n"),
    "numbered.csv": lambda path: FRAME.set_axis(range(4), axis=1).to_csv(path, index=False),
}


def assert_is_the_frame(data):
    _, color, _ = data.feature_names
    np.testing.assert_array_equal(data.features[:, [0, 2]], FRAME[["size", "ripe"]].astype(float))
    assert data.column(color).tolist() == FRAME.color.fillna("").tolist()
    assert data.labels().tolist() == FRAME.label.tolist()


def read(tmp_path, text, **roles):
    (tmp_path / "t.csv").write_text(text)
    return read_data(tmp_path / "t.csv", Roles.given(**roles))


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_same_rows(tmp_path, name):
    WRITERS[name](tmp_path / name)
    with warnings.catch_warnings(action="ignore" if name in ("r.txt", "footer.csv") else "error"):
        data = read_data(tmp_path / name, Roles("3" if "numbered" in name else None))
    assert_is_the_frame(data)


def test_a_workbooks_cover_sheet_is_passed_over(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as workbook:
        pd.DataFrame({"Notes": ["From a market"]}).to_excel(workbook, sheet_name="a", index=False)
        FRAME.to_excel(workbook, sheet_name="b", index=False)
        pd.DataFrame().to_excel(workbook, sheet_name="empty")
    with pytest.warns(UserWarning, match="the sheet 'b' is read, and not 'a';"):
        assert_is_the_frame(read_data(tmp_path / "t.xlsx"))


@pytest.mark.parametrize(
    "table",
    [FRAME, FRAME.convert_dtypes(), FRAME.to_dict("list"), FRAME.to_dict("records")],
)
def test_a_table_in_memory_gives_the_same_rows(table):
    assert_is_the_frame(read_data(table))


@pytest.mark.parametrize("name", ["t.CSV.gz", "t.tsv.xz", "t.xlsx", "t.parquet"])
def test_a_file_that_is_cut_short_is_named(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match=f"{name}.* damaged"):
        read_data(path)


def test_a_table_without_a_header_needs_saying_so_and_ends_with_its_label(tmp_path):
    rows = CSV.split("\n", 1)[1]
    with pytest.raises(InputError, match="`header=False`"):
        read(tmp_path, rows)
    assert_is_the_frame(read(tmp_path, rows, header=False))


def test_several_columns_can_be_named_at_once_unless_one_has_that_name(tmp_path):
    text = 'a,b,c,"a,c",label\n1,2,3,4,x\n'
    assert read(tmp_path, text, ignore="A, b").feature_names == ("c", "a,c")
    assert read(tmp_path, text, ignore="a,c").feature_names == ("a", "b", "c")


def test_faults_among_numbers_are_all_named_and_never_become_categories(tmp_path):
    rows = [[row / 4, row % 3, row * row, 7, "ab"[row % 2]] for row in range(40)]
    rows[3][0], rows[5][1], rows[8][2] = "about 5.1", "#DIV/0!", "5,,1"
    table = pd.DataFrame(rows, columns=[*"wxyz", "label"])
    with pytest.raises(InputError, match=r"line 5: .*'about 5.1'; line 7: .*'x'.*; line 10: .*'y'"):
        read(tmp_path, table.to_csv(index=False))
    units = "z,label\nkg,\n" + table[["z", "label"]].to_csv(index=False, header=False)
    with pytest.raises(InputError, match="line 2: column 'z' holds 'kg'"):
        read(tmp_path, units)
    asked = read(tmp_path, table.to_csv(index=False), categorical="x,z", ignore=["w", "y"])
    assert set(asked.categories[0]) == {"0", "1", "2", "#DIV/0!"}


def test_names_and_empty_columns_are_left_out_with_a_warning(tmp_path):
    text = "name,none,size,label\n" + "".join(f"Ms {'x' * n},,{n % 4},a\n" for n in range(30))
    with pytest.warns(UserWarning, match="'none' is empty; column 'name' has 30 different"):
        assert read(tmp_path, text).feature_names == ("size",)


def test_a_label_of_na_is_a_class_until_it_is_dropped(tmp_path):
    text = "size,label\n1,EU\n2,NA\n3,NA\n4,AS\n"
    with pytest.warns(UserWarning, match="2 rows have the label 'NA'.*`drop_unlabelled=True`"):
        assert read(tmp_path, text).labels().tolist() == ["EU", "NA", "NA", "AS"]
    with pytest.warns(UserWarning, match="2 rows without a label are left out"):
        assert read(tmp_path, text, drop_unlabelled=True).row_numbers.tolist() == [1, 4]


@pytest.mark.parametrize(
    ("labels", "continuous"),
    [(np.arange(60) / 8, True), (np.arange(300), True), (np.arange(60) % 5 / 2, False)],
)
def test_labels_of_many_values_are_continuous(labels, continuous):
    table = {"size": np.zeros(len(labels)), "label": labels}
    assert read_data(table).has_continuous_labels == continuous


@pytest.mark.parametrize("seed", range(5))
def test_the_encoding_is_scikit_learns(seed):
    generator = np.random.default_rng(seed)
    table = pd.DataFrame(generator.normal(size=(90, 2)), columns=["a", "b"])
    table["c"] = generator.choice([*"pqrs"], 90)
    table = table.mask(generator.random(table.shape) < 0.25).assign(label=1)
    training, new = table[:60], table[60:].replace("s", "unseen")
    encoding = Encoding.fit(read_data(training))
    with pytest.warns(UserWarning, match="missing values in 'a', 'b'.*'c=unseen'") as caught:
        ours = pd.DataFrame(encoding.encode(read_data(new)), columns=encoding.names("abc"))
    assert len(caught) == 1

    imputer = SimpleImputer(strategy="median", add_indicator=True).fit(training[["a", "b"]])
    np.testing.assert_array_equal(ours.iloc[:, :4], imputer.transform(new[["a", "b"]]))
    encoder = OneHotEncoder(handle_unknown="ignore").fit(training[["c"]])
    names = ["c=p", "c=q", "c=r", "c=s", "c is blank"]
    np.testing.assert_array_equal(ours[names], encoder.transform(new[["c"]]).toarray())


def test_an_npz_that_declares_a_huge_shape_is_refused_before_any_allocation(tmp_path):
    header = io.BytesIO()
    npy.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (2**45, 4)}
    )
    with zipfile.ZipFile(tmp_path / "d.npz", "w") as archive:
        archive.writestr("X.npy", header.getvalue())
    with pytest.raises(InputError, match="'X' declares the shape"):
        read_data(tmp_path / "d.npz")


def test_groups_sort_as_numbers():
    ordered = ["-1", "2", "10", "0-2", "3-9", "10-19", "more than 70"]
    assert sorted(set(ordered), key=natural_sort_key) == ordered
