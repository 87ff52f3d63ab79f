"""Write a table that both a spreadsheet and `read_table` read back as it was."""

import gzip
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pulseplan.data.files import write_atomically
from pulseplan.data.tables.cells import FORMULA, Column, texts_of, texts_of_series
from pulseplan.data.tables.reading import PARQUET_SUFFIXES, UNREAD_WORKBOOK_SUFFIXES, WORKBOOK_SUFFIXES
from pulseplan.models.errors import InputError


def write_table(frame: pd.DataFrame, path: str | Path) -> None:
    """Write Parquet if the suffix says so, and otherwise CSV (gzipped for .gz), atomically and without the index.

    In CSV, timestamps with a zone are written in UTC, and text that a spreadsheet would run gets a leading apostrophe.
    """
    write_atomically(path, table_content(frame, path))


def table_content(frame: pd.DataFrame, path: str | Path) -> bytes:
    """Return the bytes that `write_table` would put in the file. The same table always gives the same bytes."""
    suffix = Path(path).suffix.lower()
    if suffix in (*WORKBOOK_SUFFIXES, *UNREAD_WORKBOOK_SUFFIXES):
        raise InputError(f"{path}: workbooks are not written; name a .csv or .parquet file")
    if suffix in PARQUET_SUFFIXES:
        return frame.to_parquet(index=False)
    header = ",".join(_guarded(texts_of(map(str, frame.columns))).to_pylist())
    rows = pc.binary_join_element_wise(*(_cells(series) for _, series in frame.items()), texts_of(",")[0])
    content = "\n".join([header, *rows.to_pylist(), ""]).encode()
    return gzip.compress(content, mtime=0) if suffix == ".gz" else content


def _cells(series: "pd.Series[str]") -> Column:
    # numpy's kinds "iufb" are integers, floats and booleans, and "M" is timestamps.
    if series.dtype.kind in "iufb":
        return pa.array(series).cast(pa.large_string()).fill_null("")
    if series.dtype.kind == "M":
        stamps = pa.array(series)
        texts = pc.replace_substring(stamps.cast(pa.timestamp(stamps.type.unit)).cast(pa.large_string()), " ", "T")
        ending = "Z" if stamps.type.tz else ""  # dropping the zone has left UTC
        # A fraction of a second is dropped if it is all zeros, and kept otherwise.
        return pc.replace_substring_regex(texts, r"(:\d\d)(?:\.0+|(\.\d+))?$", rf"\1\2{ending}").fill_null("")
    return _guarded(texts_of_series(series))


def _guarded(texts: Column) -> Column:
    """Escape text for CSV: put an apostrophe before what a spreadsheet would run as a formula, and quote as needed.

    A cell is quoted if any separator is inside, since a spreadsheet may split at another one than the comma.
    """
    texts = pc.replace_substring_regex(texts, f"^({FORMULA})", r"'\1")
    return pc.replace_substring_regex(pc.replace_substring(texts, '"', '""'), '(?s)^(.*[,;|"\t\r\n].*)$', r'"\1"')
