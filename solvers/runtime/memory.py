"""What to tell a user whose campaign is within the limits, but too large for the memory at hand."""

from collections.abc import Iterator
from contextlib import contextmanager

from pulseplan.models.campaign import Campaign
from pulseplan.solvers.compiled.layout import CELL

_TENANT_BYTES = 4  # a ledger has room for at least one job on each node
_PROFILES = 2  # that a search on one thread holds at once
_LIBRARIES_GIB = 2.0  # of address space
_SMALL_GIB = 0.05  # a smaller ledger is not what the memory ran out on


@contextmanager
def explaining_lack_of_memory(campaign: Campaign) -> Iterator[None]:
    """Add a note to a MemoryError that says how much is needed.

    The need is not checked beforehand: ledgers take real memory only where jobs are booked, so a sparse campaign
    often fits a machine that its size would rule out.
    """
    try:
        yield
    except MemoryError as error:
        nodes = len(campaign.cluster.nodes)
        profile_gib = nodes * campaign.slots * (CELL.itemsize + _TENANT_BYTES) / 2**30
        if profile_gib > _SMALL_GIB:
            error.add_note(
                f"planning {nodes:,} nodes in {campaign.slots:,} slots needs about "
                f"{_LIBRARIES_GIB + _PROFILES * profile_gib:,.0f} GiB or more; allow more memory, use fewer threads, "
                "lengthen slot_s or shorten horizon_s"
            )
        raise
