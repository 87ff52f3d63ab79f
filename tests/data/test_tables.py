"""Files and layouts: what is read, what is refused, and what is written."""

import gzip
import re

import numpy as np
import pandas as pd
import pytest

from pulseplan.data.files import read_text, write_atomically
from pulseplan.data.tables import read_table, table_from_frame, table_from_text, write_table
from pulseplan.models import limits
from pulseplan.models.errors import InputError, PulseplanWarning

LAYOUTS = {
    "plain": "id,watts\n007,1.5\nNA,2\n",
    "semicolons": "id;watts\n007;1,5\nNA;2\n",
    "tabs": "id\twatts\n007\t1.5\nNA\t2\n",
    "pipes": "id|watts\n007|1.5\nNA|2\n",
    "declared": "sep=;\nid;watts\n007;1,5\nNA;2\n",
    "byte-order mark": "\ufeffid,watts\r\n007,1.5\r\nNA,2\r\n",
    "carriage returns": "id,watts\r007,1.5\rNA,2",
    "title": "Power, by job\n\nid;watts\n007;1,5\nNA;2\n",
    "padded title": "Power;;\n;;\nid;watts;\n007;1,5;\nNA;2;\n",
    "empty rows": "\nid,watts\n\n007,1.5\n,\nNA,2\n , \n",
    "empty columns": ",id,watts,,\n,007,1.5,,\n,NA,2,,\n",
    "longer header": "id,watts,zone\n007,1.5\nNA,2\n",
    "padding and case": ' ID , Watts\n 007 , "1.5"\nNA\u00a0, 2 \n',
    "all quoted": '"id","watts"\n"007","1,5"\n"NA","2"\n',
    "unnamed index": ",id,watts\n0,007,1.5\n1,NA,2\n",
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("expected", [(), ("id", "watts")])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_give_the_same_cells(tmp_path, layout, expected):
    (tmp_path / "t.csv").write_bytes(LAYOUTS[layout].encode())
    table = read_table(tmp_path / "t.csv", expected=expected)
    assert table.text("id") == ["007", "NA"]
    assert table.numbers("watts").tolist() == [1.5, 2]


@pytest.mark.parametrize(("rows", "cells"), [("a,1\nb,2,x\n", 2), ("a,1,,\nb,2,x,\n", 4)], ids=["short", "all long"])
def test_rows_that_may_be_shifted_are_read_with_a_warning(rows, cells):
    with pytest.warns(PulseplanWarning, match=f"line 2: {cells} cells under 3 headers"):
        table = table_from_text("id,watts,note\n" + rows, "t.csv")
    assert (table.numbers("watts").tolist(), table.text("note", blank="")) == ([1, 2], ["", "x"])


def test_expected_names_find_the_header_below_a_wider_table():
    table = table_from_text("site,lat,lon\nhall,50,8\n\nid,watts\na,1\n", "t.csv", expected=["id", "watts"])
    assert table.columns == ["id", "watts"]


def test_errors_name_the_real_line_also_in_a_selection():
    table = table_from_text('Title\n\nid,watts\n"two\nlines",1\n\nb,x\n', "t.csv")
    for part in (table, table.select(np.array([False, True]))):
        with pytest.raises(InputError, match=r"^t\.csv, line 7, column watts: 'x' is not a number; write"):
            part.numbers("watts")


def test_line_numbers_hold_in_a_long_file():
    with pytest.raises(InputError, match="line 10002,"):
        table_from_text("id,watts\n" + "a,1\n\n" * 5000 + "b,x\n", "t.csv").numbers("watts")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("\n,,\n", "the file is empty"),
        ("id,watts,Watts\na,1,2\n", "two columns are named 'Watts'"),
        ("id,watts\na,1\nb,1,5\n", "line 3: 3 cells under 2 headers"),
        ("id,watts\na,1,5\nb,2,5\n", "line 2: 3 cells under 2 headers"),
        ("id,watts,note\na,1,\nb,1,5,\n", "line 3: 4 cells under 3 headers"),
        ("id,watts,,\na,1,5,\n", "line 2: 4 cells under 2 headers"),
        ('id,watts\n"a,1\nb,2\n', "line 2: a double quote is out of place"),
        ("i\0d\0", "not UTF-8"),
    ],
)
def test_broken_layouts_are_refused(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        table_from_text(text, "t.csv", expected=["id", "watts"])


def test_a_missing_column_points_at_a_near_one():
    with pytest.raises(InputError, match=r"no column 'watts'.*rename 'wats'"):
        table_from_text("id,wats\na,1\n", "t.csv").numbers("watts")


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet"])
def test_written_tables_read_back_exactly(tmp_path, name):
    ids = ["=1+1", "+a", "-b", "@c", "'=d", "''-e", "'f", "007", 'q"u,o;te', "two\r\nlines", "é"]
    watts = np.array([0.1 + 0.2, -1, 1.234, 1e-9, 1e22, 3600, np.nan, 0, 1, 2, 3])
    times = pd.date_range("2024-10-27", periods=len(ids), freq="1800500ms", tz="Europe/Berlin")
    write_table(pd.DataFrame({"id": ids, "=watts": watts, "time": times}), tmp_path / name)
    table = read_table(tmp_path / name)
    assert table.text("id") == ids
    np.testing.assert_array_equal(table.numbers("=watts", blank=np.nan), watts)
    assert (table.timestamps("time") == times).all()


def test_csv_guards_text_but_not_numbers(tmp_path):
    frame = pd.DataFrame({"id": ["=A1"], "price": [-1.0], "time": [pd.Timestamp("2024-07-01T02:00+02:00")]})
    write_table(frame, tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text() == "id,price,time\n'=A1,-1,2024-07-01T00:00:00Z\n"


def test_frames_keep_their_meaning():
    frame = pd.DataFrame(
        {"after": [7.0, np.nan], "mixed": [1, "2.5"], "kind": pd.Categorical(["a", "b"])},
        index=pd.Index([1, 2], name="id"),
    )
    table = table_from_frame(frame, "jobs")
    assert table.text("id") == ["1", "2"]
    assert table.text("after", blank="") == ["7", ""]
    assert table.numbers("mixed").tolist() == [1, 2.5]
    assert table.text("kind") == ["a", "b"]


@pytest.mark.parametrize("cells", [[True, False], [True, 2], pd.to_timedelta([1, 2], "h"), pd.to_datetime([1, 2])])
def test_other_types_do_not_pass_for_numbers(tmp_path, cells):
    frame = pd.DataFrame({"watts": cells})
    with pytest.raises(InputError, match=r"jobs, row 1, column watts: .* is not a number"):
        table_from_frame(frame, "jobs").numbers("watts")
    if frame["watts"].dtype != object:
        frame.to_parquet(tmp_path / "t.parquet")
        with pytest.raises(InputError, match="is not a number"):
            read_table(tmp_path / "t.parquet").numbers("watts")


def test_parquet_with_a_list_column_and_an_index(tmp_path):
    pd.DataFrame({"id": ["a", "b"], "tags": [["x"], []], "watts": [1, 2]}).set_index("id").to_parquet(tmp_path / "t.pq")
    table = read_table(tmp_path / "t.pq")
    assert (table.text("id"), table.whole_numbers("watts").tolist()) == (["a", "b"], [1, 2])


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_the_row_limit(tmp_path, name):
    write_table(pd.DataFrame({"id": range(5), "watts": 1}), tmp_path / name)
    assert len(read_table(tmp_path / name, max_rows=5)) == 5
    with pytest.raises(InputError, match="more than the limit of 4 rows"):
        read_table(tmp_path / name, max_rows=4)


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet"])
def test_the_size_limit_counts_bytes_after_decompression(tmp_path, monkeypatch, name):
    write_table(pd.DataFrame({"id": ["x" * 100] * 1000}), tmp_path / name)
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 50_000)
    with pytest.raises(InputError, match="limit of 50,000 bytes after decompression"):
        read_table(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "id\né\n".encode("cp1252"), "line 2: not UTF-8 text; save the file as UTF-8"),
        ("t.csv", "id\n".encode("utf-16"), "save the file as UTF-8"),
        ("t.csv.gz", gzip.compress(b"id\n" * 99)[:-12], "the gzip file is damaged"),
        ("t.parquet", b"id\na\n", "not a readable Parquet file"),
        ("t.xlsx", b"PK", "not a readable workbook"),
        ("t.ods", b"PK", r"\.ods workbooks are not read; save it as \.xlsx"),
    ],
    ids=["windows", "utf-16", "cut gzip", "no parquet", "cut workbook", "other workbook"],
)
def test_unreadable_files(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent", "no such file"), ("", "this is a folder"), ("x" * 999, "cannot be read")],
    ids=["absent", "folder", "long"],
)
def test_paths_that_are_no_file(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path / name)


def test_atomic_writes_make_folders_and_ordinary_files(tmp_path):
    write_atomically(tmp_path / "new" / "a.txt", "é")
    (tmp_path / "b.txt").write_text("")
    assert read_text(tmp_path / "new" / "a.txt") == "é"
    assert (tmp_path / "new" / "a.txt").stat().st_mode == (tmp_path / "b.txt").stat().st_mode


def test_a_failed_write_leaves_nothing_behind(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(InputError, match="cannot be written"):
        write_atomically(tmp_path / "taken", b"x")
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]
