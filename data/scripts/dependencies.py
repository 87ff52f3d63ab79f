"""Split a script's dependencies into those on jobs that are in the queue already, and those on other scripts."""

import re

from pulseplan.data.scripts.directives import Request, refusal

SINGLETON = "singleton"  # after every earlier job of the same name has ended
# A job waits for the success of another, for its end, or for the success of the task with its own index.
AFTER_OK, AFTER_ANY, AFTER_SAME_TASK = "afterok", "afterany", "aftercorr"


def take_dependencies(request: Request, line: str, text: str, batch_id: re.Pattern[str]) -> None:
    """Put a list such as `afterok:12:prepare,singleton` into `request`.

    An item that matches `batch_id` is a job outside the campaign. Any other is the name of a script. `line` is the
    directive, for errors. The outside jobs go to `request.dependency`, in the batch system's own syntax. The rest go to
    `request.named_dependencies`, each as `singleton` or as a kind and one name, such as `afterok:prepare`.
    """
    outside, named = [], []
    for clause in text.split(","):
        kind, *items = clause.split(":")
        # In Slurm, `?` joins conditions of which any one is enough.
        if "?" in clause or "" in items or not (items or kind == SINGLETON):
            cause = "only a list of conditions that must all hold can join the plan's own order"
            raise refusal(line, cause, "write it like afterok:123,afterany:124, or use the column after")
        ids = [item for item in items if batch_id.fullmatch(item)]
        names = [item for item in items if not batch_id.fullmatch(item)]
        if names and kind not in (AFTER_OK, AFTER_ANY, AFTER_SAME_TASK):
            cause = f"a plan can only have a job wait for the end or the success of {names[0]!r}"
            raise refusal(line, cause, f"use {AFTER_OK} or {AFTER_ANY}")
        if ids:
            outside.append(":".join([kind, *ids]))
        named += [f"{kind}:{name}" for name in names] if items else [SINGLETON]
    request.dependency, request.named_dependencies = ",".join(outside), named


def for_one_task(dependency: str, task: int) -> str:
    """Name the matching task in each `aftercorr` on a batch id, since a task that is submitted alone has no index."""
    clauses = []
    for clause in dependency.split(","):
        kind, *batch_ids = clause.split(":")
        is_paired = kind == AFTER_SAME_TASK
        clauses.append(":".join([AFTER_OK, *(f"{each}_{task}" for each in batch_ids)]) if is_paired else clause)
    return ",".join(clauses)
