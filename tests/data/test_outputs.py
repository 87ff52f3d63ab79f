"""The rule for which files may be replaced."""

import os
import shutil
from pathlib import Path

import pytest

from pulseplan.data.outputs import Destination
from pulseplan.data.outputs.record import RECORD, holds_edits
from pulseplan.models.errors import InputError


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(text, command="count", folder="out", **terms):
    Destination(Path(folder), command, **terms).write({"a.txt": text})


def test_a_command_replaces_its_own_file_even_in_a_copied_folder():
    write("1")
    write("2")
    shutil.copytree("out", "copy", copy_function=shutil.copy)
    write("3", folder="copy")
    assert (Path("out/a.txt").read_text(), Path("copy/a.txt").read_text()) == ("2", "3")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda: Path("out/a.txt").write_text("9"), "has been changed since `count` wrote it"),
        (lambda: write("9", "other", overwrite=True), "`other` wrote it"),
        (lambda: Path("out", RECORD).unlink(), "not known as an output of `count`"),
        (lambda: Path("out", RECORD).write_text('{"format": 1, "files": {"a.txt": 3}}'), "not known as an output"),
        (lambda: Path("out", RECORD).write_bytes(b"\xff["), "not known as an output"),
    ],
)
def test_any_other_file_needs_overwrite(change, cause):
    write("1")
    change()
    before = Path("out/a.txt").read_text()
    with pytest.raises(InputError, match=f"a.txt: .*{cause}.*--overwrite"):
        write("2")
    assert Path("out/a.txt").read_text() == before
    write("2", overwrite=True)
    write("3")
    assert Path("out/a.txt").read_text() == "3"


@pytest.mark.parametrize("present", ["", "1"])
def test_a_file_of_which_nothing_is_lost_is_replaced(present):
    Path("a.txt").write_text(present)
    write("1", folder=".")
    assert Path("a.txt").read_text() == "1"


def test_a_table_may_gain_columns_but_keeps_its_cells():
    Path("t.csv").write_text("id,n\na,1\n")
    for other in ("id,n,more\na,10,2\n", "id,n,more\na,1,2\nb,1,2\n"):
        with pytest.raises(InputError, match="--overwrite"):
            Destination(Path(), "count").write({"t.csv": other})
    Destination(Path(), "count").write({"t.csv": "id,n,more\na,1,2\n"})
    assert Path("t.csv").read_text() == "id,n,more\na,1,2\n"


def test_nothing_is_written_if_one_file_is_refused():
    Path("b.txt").write_text("mine")
    with pytest.raises(InputError, match=r"b\.txt"):
        Destination(Path(), "count").write({"a.txt": "1", "b.txt": "2"})
    assert [path.name for path in Path().iterdir()] == ["b.txt"]


@pytest.mark.parametrize("given", ["out/a.txt", "out/../out/a.txt", "soft", "hard", "door/a.txt"])
@pytest.mark.parametrize("folder", ["out", "door", "absent/../out"])
def test_an_input_is_never_replaced_by_whatever_path(given, folder):
    write("1")
    Path("soft").symlink_to("out/a.txt")
    Path("hard").hardlink_to("out/a.txt")
    Path("door").symlink_to("out")
    with pytest.raises(InputError, match="is an input of `count`"):
        write("2", folder=folder, inputs=[Path(given)], overwrite=True)
    assert Path("out/a.txt").read_text() == "1"


@pytest.mark.parametrize("target", ["mine", "absent"])
def test_a_link_needs_overwrite_and_its_target_stays(target):
    Path("mine").write_text("mine")
    Path("a.txt").symlink_to(target)
    with pytest.raises(InputError, match="a link is there"):
        write("1", folder=".")
    write("1", folder=".", overwrite=True)
    assert (Path("a.txt").read_text(), Path("mine").read_text()) == ("1", "mine")


@pytest.mark.parametrize("make", [os.mkdir, *([os.mkfifo] if hasattr(os, "mkfifo") else [])])
def test_what_is_no_file_is_never_replaced(make):
    make("a.txt")
    with pytest.raises(InputError, match="it is no file"):
        write("1", folder=".", overwrite=True)


def test_a_write_that_fails_vouches_only_for_what_it_wrote():
    def write_one_and_fail():
        with Destination(Path(), "count", overwrite=True).replacing(["a.txt", "b.txt"]):
            Path("a.txt").write_text("1")
            raise KeyboardInterrupt

    Path("b.txt").write_text("mine")
    with pytest.raises(KeyboardInterrupt):
        write_one_and_fail()
    assert [Destination(Path(), "count").allows([name]) for name in ("a.txt", "b.txt")] == [True, False]


def test_edits_are_found_below_a_folder():
    write("1", folder="out/deep")
    assert not holds_edits(Path("out"))
    Path("out/deep/a.txt").write_text("2")
    assert holds_edits(Path("out"))
