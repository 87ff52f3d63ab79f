"""The constraints on a mode besides its nodes: a fixed start, a wall time limit, links and storage.

A *claim* is what a mode takes of a site's storage while it runs, or of a link while its data is sent. `claim.slots` is
how long the transfer lasts, and 0 marks a claim on storage. A transfer cannot begin before `claim.release`, and all of
a segment's transfers end at one boundary, called `sent`. `spare[row, slot]` holds what is left of each storage and each
link, and a claim names its row.

`mode.longest` is the wall time limit in slots, and `mode.last_start` is the fixed start, or else the horizon.

A mode's claims are those from `first_claim` up to but not including `end_claim`. An assignment takes the slots from
`start` up to `end`. A claim's `amount` is in gigabytes of storage, or a share of a link.
"""

from pulseplan.solvers.kernels.core.records import NONE, Array, Record
from pulseplan.solvers.runtime.jit import kernel

_ROUNDING = 1e-13  # the rounding error that is forgiven, as a share of a link or in gigabytes


@kernel
def update_claims(claims: Array, spare: Array, mode: Record, assignment: Record, sign: int) -> None:
    """Take a segment's storage and link capacity out of `spare` if `sign` is 1, or give them back if it is -1."""
    for number in range(mode.first_claim, mode.end_claim):
        claim = claims[number]
        is_transfer = claim.slots > 0
        if is_transfer:
            first, end = assignment.sent - claim.slots, assignment.sent
        else:
            first, end = assignment.start, assignment.end
        for slot in range(first, end):
            spare[claim.row, slot] -= sign * claim.amount


@kernel
def _is_short(spare: Array, claim: Record, slot: int) -> bool:
    """Return whether less is left in the slot than the claim takes."""
    return bool(spare[claim.row, slot] < claim.amount * (1 - _ROUNDING) - _ROUNDING)


@kernel
def find_transfer_end(claims: Array, spare: Array, mode: Record, sent: int, step: int) -> int:
    """Return the first boundary at which all of a mode's transfers can end, or NONE.

    The search starts at `sent`, and goes forward if `step` is 1 or backward if it is -1.
    """
    number = mode.first_claim
    while number < mode.end_claim:
        claim, before = claims[number], sent
        if claim.slots and sent < claim.release + claim.slots:
            sent = claim.release + claim.slots if step > 0 else NONE
        if sent == NONE or sent > spare.shape[1]:
            return NONE
        # Look first at the slot that would move the transfer furthest.
        for offset in range(claim.slots):
            slot = sent - 1 - offset if step > 0 else sent - claim.slots + offset
            if _is_short(spare, claim, slot):
                sent = slot + 1 + claim.slots if step > 0 else slot
                break
        # A new boundary must suit the earlier claims too, so the search starts over.
        number = number + 1 if sent == before else mode.first_claim
    return sent


@kernel
def lacks_storage(claims: Array, spare: Array, mode: Record, slot: int) -> bool:
    """Return whether the site has too little storage left in the slot for the mode's data."""
    # If a mode claims storage, that is its first claim. So it claims none if the first is a transfer.
    if mode.first_claim == mode.end_claim or claims[mode.first_claim].slots:
        return False
    return _is_short(spare, claims[mode.first_claim], slot)


@kernel
def allowed_until(claims: Array, spare: Array, mode: Record, assignment: Record, until: float, sent_by: int) -> float:
    """Return the latest finish, up to `until`, that the wall time limit and storage allow a segment.

    It sets `assignment.sent` to the last boundary up to `sent_by` at which the transfers can end. If there is none, or
    the segment starts after its fixed start, the result is `assignment.start`, which leaves no time to run.
    """
    assignment.sent = find_transfer_end(claims, spare, mode, sent_by, -1)
    if assignment.sent == NONE or assignment.start > mode.last_start:
        return float(assignment.start)
    until, slot = min(until, assignment.start + mode.longest), assignment.start
    while slot < until and not lacks_storage(claims, spare, mode, slot):
        slot += 1
    return min(until, float(slot))
