"""Advice for a user whose campaign is within the size limits, but too large for the memory at hand."""

from collections.abc import Iterator
from contextlib import contextmanager

from pulseplan.models.campaign import Campaign
from pulseplan.solvers.compiled.layout import CELL

_TENANT_BYTES = 4  # a resource profile has room for at least one job on each node
_PROFILES = 2  # resource profiles that a search on one thread holds at once
_LIBRARIES_GIB = 2.0  # of address space
_SMALL_GIB = 0.05  # a smaller profile cannot be why the memory ran out


@contextmanager
def explaining_lack_of_memory(campaign: Campaign) -> Iterator[None]:
    """Add a note to any MemoryError from the `with` block, which says how much memory the campaign needs.

    The need is not checked beforehand. A resource profile takes real memory only where jobs are placed, so a sparse
    campaign often fits on a machine that its size would rule out.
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
