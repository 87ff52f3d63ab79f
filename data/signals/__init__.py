"""Import downloads of prices, carbon intensity and weather into a campaign's signals table.

`importing` calls the stages in order: open the file (`sources`), pick a column and its rows (`selecting`), settle its
unit (`stated_units`) and its times (`times`, `periods`), clean it (`gaps`), add a `tariff` or a `forecast`, and put it
into the table (`merging`).
"""

from pulseplan.data.signals.importing import import_signals

__all__ = ["import_signals"]
