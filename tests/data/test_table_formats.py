import pytest

from facefront.data.reading import read_data

CLEAN = "size,weight,label\n1.5,-20,a\n3,0.25,é\n1e3,4,a\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
ROWS = CLEAN.split("\n", 1)[1]


def read(tmp_path, text):
    (tmp_path / "table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_data(tmp_path / "table.csv")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        GERMAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        GERMAN.replace(";", "\t"),
        CLEAN.replace("1.5", '"1,5"').replace("0.25", '"0,25"'),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace(",", " , "),
        CLEAN.rstrip(),
        "Fruit\n\n" + CLEAN,
        "Fruit,,\nExported,2020,\n" + CLEAN,
        "Fruit, ripe, by size, of 2020\n" + GERMAN,
        "sep=;\n" + GERMAN,
        " SIZE ,Weight,Label \n" + ROWS,
        CLEAN + "size,weight,label\n",
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_table_as_spreadsheets_save_it_gives_the_clean_result(tmp_path, text):
    data = read(tmp_path, text)
    assert [name.lower() for name in data.feature_names] == ["size", "weight"]
    assert data.features.tolist() == [[1.5, -20], [3, 0.25], [1000, 4]]
    assert data.labels().tolist() == ["a", "é", "a"]


def test_a_title_above_a_list_of_files(tmp_path):
    text = "Holiday,\nfile,label\na.png,cat\nb.png,dog\n"
    assert read(tmp_path, text).names.tolist() == ["a.png", "b.png"]
    assert read(tmp_path, "Holiday\nfile\na.png\n").names.tolist() == ["a.png"]


def test_unnamed_row_numbers_are_left_out(tmp_path):
    with pytest.warns(UserWarning, match="first column has no name"):
        assert read(tmp_path, ",a,label\n0,5,x\n1,6,y\n").features.tolist() == [[5], [6]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a,label\n", "no rows"),
        ("1,2\n3,4\n", "add a first row that names the columns"),
        ("a,A,label\n1,2,x\n", "2 columns named 'a'"),
        (CLEAN.replace("0.25", "1e999"), "line 3: column 'weight' holds '1e999'"),
        (CLEAN.replace("0.25", "2 kg"), "line 3: column 'weight' holds '2 kg'"),
        (CLEAN.replace("0.25", "0,25"), "line 3: 'é' stands in column 4"),
        (CLEAN.replace("é", '"é'), "line 3: .* quote"),
        (CLEAN.replace("0.25", '"1,250"'), "with a point .* with a comma"),
        ('a,label\n"1,250",x\n7,y\n', "1,250 in line 2, column 'a' may be a decimal or thousands"),
        ("a;label\n1.250;x\n7;y\n", "may be a decimal or thousands"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_what_is_unclear_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)
