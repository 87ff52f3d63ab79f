import pandas as pd
import pytest

from pulseplan.models.errors import InputError, PulseplanWarning


def table(columns, *rows):
    """Rows such as "01:30,5" on one day, as the importer writes them."""
    return f"time,{columns}\n" + "".join(f"2023-05-01T{row[:5]}:00Z{row[5:]}\n" for row in rows)


PRICES = table("price_per_kwh", "01:00,1", "02:00,2")


@pytest.fixture
def out(tmp_path):
    path = tmp_path / "signals.csv"
    path.write_text(PRICES)
    return path


def test_other_resolution_gives_every_time_with_values_held(imported, out):
    imported(table("cop", "01:00,3", "01:30,4", "02:00,5", "02:30,6"), "cop", out=out, merge=True)
    assert out.read_text() == table("price_per_kwh,cop", "01:00,1,3", "01:30,1,4", "02:00,2,5", "02:30,2,6")


def test_spreadsheet_file_keeps_its_other_columns(imported, out):
    out.write_text("Time;Price_per_kWh;note\n2023-05-01T02:00Z;2,5;late\n2023-05-01T01:00Z;1,5;early\n")
    imported(table("cop", "01:00,3", "02:00,4"), "cop", out=out, merge=True)
    assert out.read_text() == table("price_per_kwh,note,cop", "01:00,1.5,early,3", "02:00,2.5,late,4")


def test_existing_file_is_replaced_only_on_request(imported, out):
    with pytest.raises(InputError, match=r"--merge.*--overwrite"):
        imported(table("cop", "01:00,3"), "cop", out=out)
    assert out.read_text() == PRICES
    imported(table("cop", "01:00,3"), "cop", out=out, overwrite=True)
    assert out.read_text() == table("cop", "01:00,3")


@pytest.mark.parametrize("merge", [False, True])
def test_the_same_import_may_run_again(imported, out, merge):
    imported(PRICES, out=out, merge=merge)
    assert out.read_text() == PRICES


def test_merge_starts_a_file_that_is_absent(imported, tmp_path):
    imported(PRICES, out=tmp_path / "new.csv", merge=True)
    assert (tmp_path / "new.csv").read_text() == PRICES


def test_earlier_start_is_cut_and_earlier_end_is_held(imported, out):
    with pytest.warns(PulseplanWarning) as caught:
        imported(table("cop", "00:30,3", "01:30,4", "03:00,5"), "cop", out=out, merge=True)
    assert out.read_text() == table(
        "price_per_kwh,cop,no_figures", "01:00,1,3,", "01:30,1,4,", "02:00,2,4,", "03:00,2,5,price_per_kwh"
    )
    assert "left out cop before 2023-05-01T01:00:00Z" in str(caught[0].message)
    assert "no figures for price_per_kwh after 2023-05-01T02:00:00Z" in str(caught[1].message)


def test_later_start_drops_rows_only_on_request(imported, out):
    later = table("cop", "01:30,3", "02:30,4")
    with pytest.raises(InputError, match="--overwrite to drop"):
        imported(later, "cop", out=out, merge=True)
    assert out.read_text() == PRICES
    with pytest.warns(PulseplanWarning, match="dropped the rows before 2023-05-01T01:30:00Z"):
        imported(later, "cop", out=out, merge=True, overwrite=True)
    assert out.read_text() == table("price_per_kwh,cop", "01:30,1,3", "02:00,2,3", "02:30,2,4")


def test_series_that_ends_before_the_file_begins_is_refused(imported, out):
    with pytest.raises(InputError, match="same period"):
        imported(table("cop", "00:00,3", "00:30,4"), "cop", out=out, merge=True)


def test_a_column_is_extended(imported, out):
    imported(table("price_per_kwh", "02:00,2", "03:00,3"), out=out, merge=True)
    assert out.read_text() == table("price_per_kwh", "01:00,1", "02:00,2", "03:00,3")
    with pytest.warns(PulseplanWarning, match="no figures between 2023-05-01T03:00:00Z and 2023-05-01T08:00:00Z"):
        imported(table("price_per_kwh", "08:00,8", "09:00,9"), out=out, merge=True)
    rows = ("01:00,1,", "02:00,2,", "03:00,3,", "04:00,3,price_per_kwh", "08:00,8,", "09:00,9,")
    assert out.read_text() == table("price_per_kwh,no_figures", *rows)


def test_new_values_replace_only_their_own_period(imported, out):
    with pytest.warns(PulseplanWarning, match="other values from 2023-05-01T01:15:00Z to 2023-05-01T01:30:00Z"):
        imported(table("price_per_kwh", "01:15,7", "01:30,8"), out=out, merge=True)
    # The last price still lasts an hour, which the spacing of the rows no longer shows.
    rows = ("01:00,1,", "01:15,7,", "01:30,8,", "01:45,1,", "02:00,2,", "03:00,2,price_per_kwh")
    assert out.read_text() == table("price_per_kwh,no_figures", *rows)


def test_parquet_out(imported, tmp_path):
    out = tmp_path / "signals.parquet"
    imported(PRICES, out=out)
    imported(table("cop", "01:00,3"), "cop", out=out, merge=True)
    assert pd.read_parquet(out).drop(columns="time").to_dict("list") == {"price_per_kwh": [1, 2], "cop": [3, 3]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,app\nj1,cfd\n", "no column 'time'"),
        (table("cop", "01:00,3", "01:00,4"), "line 3.*comes twice"),
        (table("cop,supply_c", "01:00,,20"), "line 2.*is empty"),
        ("time,cop\n2023-05-01 01:00,3\n", "no UTC offset"),
    ],
)
def test_a_file_that_is_no_signals_table_is_left_alone(imported, out, text, message):
    out.write_text(text)
    with pytest.raises(InputError, match=f"signals.csv.*{message}"):
        imported(PRICES, out=out, merge=True)
    assert out.read_text() == text
