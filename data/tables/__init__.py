"""Read typed columns from CSV, Excel, Parquet or a DataFrame, as people and spreadsheets save them; write tables."""

from pulseplan.data.tables.reading import read_table, table_from_frame, table_from_text
from pulseplan.data.tables.table import Table
from pulseplan.data.tables.writing import table_content, write_table

__all__ = ["Table", "read_table", "table_content", "table_from_frame", "table_from_text", "write_table"]
