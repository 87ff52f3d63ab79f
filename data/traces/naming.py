"""Give each imported job a unique id and an app."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from hashlib import sha256
from itertools import accumulate

_BLANKS = re.compile(r"[\s\x00-\x1f\x7f\ud800-\udfff]+")


def unique_ids(names: Iterable[str]) -> list[str]:
    """Turn names into unique ids. White space becomes `_`, and a repeat gets the next free suffix of -2, -3, ..."""
    ids = [_BLANKS.sub("_", name) for name in names]
    taken = set(ids)
    copies: dict[str, int] = {}
    for index, name in enumerate(ids):
        copies[name] = copies.get(name, 0) + 1
        if copies[name] > 1:
            while f"{name}-{copies[name]}" in taken:
                copies[name] += 1
            ids[index] = f"{name}-{copies[name]}"
            taken.add(ids[index])
    return ids


def draw_apps(owners: Iterable[str], weights: Mapping[str, float], seed: int) -> list[str]:
    """Draw an app for each owner, with probabilities in proportion to `weights`.

    The draw is a hash of the seed and the owner, so an owner's app does not depend on which jobs are kept.
    """
    apps = sorted(app for app, weight in weights.items() if weight > 0)
    bounds = list(accumulate(weights[app] for app in apps))

    def draw(owner: str) -> str:
        # The first 48 bits of the hash, as a number from 0 to 1.
        share = int.from_bytes(sha256(f"{seed} {owner}".encode(errors="replace")).digest()[:6]) / 2**48
        return apps[bisect_right(bounds, share * bounds[-1])]

    return [draw(owner) for owner in owners]
