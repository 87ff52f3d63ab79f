"""The *journal* of steered jobs, by which an *adopted* job can always be put back as it was.

A plan shares it with its replans, and `watch` keeps one for the jobs that it takes in. It has each steered job's own
settings, and every value that a plan has given it, and it is written before the job is changed. So whenever a run
stops, a value is either a plan's, and can be taken back, or else the user's own, and is kept.

`live` is the job as Slurm has it now. A *mark* in its comment names its timetable. Each job has a *note*, in a file
named after its batch id:

- "own": its `Settings` without any plan.
- "given": by the name of a setting, each value that a plan has given it. Of a dependency, only what the plan added.
- "before": its `Settings` before the latest submission, for undoing that. None if that was the first to steer it.
- "order": its planned start before the latest submission, which is after those of all the jobs for which it waited.
- "was_held": whether it was on hold when it was adopted.
- "identity": what tells it from a later job with its batch id.
- "timetable": the path in its mark.
- "intake": only for a job that `watch` has taken in, what that must remember of it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from .live_jobs import LiveJob
from .prolog import MARK
from .records import COMMON
from .system import read_json, write_json

_MARKED = re.compile(rf"(?:^| ){MARK}(\S+)")


def with_mark(comment: str, timetable: Path) -> str:
    """Return a job's own comment with the mark that names its timetable."""
    return f"{comment} " * bool(comment) + MARK + quote(str(timetable))


def marked_timetable(comment: str) -> str | None:
    """Return the path that the mark in a comment names, or None if it has no mark."""
    return unquote(mark[1]) if (mark := _MARKED.search(comment)) else None


class Settings(NamedTuple):
    """What a plan may change in a job."""

    begin_s: int  # in Unix time, or 0 for none
    conditions: list[str]  # of its dependency, as scontrol takes them; one that has failed ends in "(failed)"
    required: str  # a host list
    excluded: str
    comment: str
    limit_s: float

    @classmethod
    def of(cls, live: LiveJob) -> Settings:
        """Return the job's present settings."""
        # squeue writes afterok:123_*(unfulfilled) for a dependency on a whole array.
        conditions = list(filter(None, re.sub(r"_\*|\((?:un)?fulfilled\)", "", live.dependency).split(",")))
        return cls(live.begin_s, conditions, live.required, live.excluded, live.comment, live.limit_s)


class Journal:
    """The journal of the plan in one exported folder. `hosts` lists the names in a host list."""

    def __init__(self, folder: Path, hosts: Callable[[str], frozenset[str]]) -> None:
        self._folder, self._hosts = _journal_folder(folder), hosts
        self.notes: dict[str, dict[str, Any]] = {}  # by batch id, as last read

    def read(self, live: Mapping[str, LiveJob]) -> None:
        """Read the notes, without those on a job whose id another of the `live` jobs has got."""
        notes = {path.stem: read_json(path) for path in sorted(self._folder.glob("[0-9]*.json"))}
        self.notes = {
            batch_id: note
            for batch_id, note in notes.items()
            if batch_id not in live or live[batch_id].has_identity(note["identity"])
        }

    def begin(self, live: LiveJob, timetable: Path, planned_s: float = 0.0, **more: Any) -> None:
        """Write down a job's own and present settings, and `more` keys of its note, before it is changed."""
        earlier = self.notes.get(live.batch_id)
        self.notes[live.batch_id] = {
            **(earlier or {"given": {name: [] for name in Settings._fields}, "was_held": live.is_held}),
            "identity": live.identity(),
            "timetable": str(timetable),
            "own": self.own_settings(live),
            "before": Settings.of(live) if earlier else None,
            "order": planned_s,
            **more,
        }
        self._save(live.batch_id)

    def update_own(self, live: LiveJob) -> None:
        """Write down what a steered job's user has changed, and keep what undoing a submission would need."""
        self.amend(live.batch_id, own=self.own_settings(live))

    def amend(self, batch_id: str, **keys: Any) -> None:
        """Replace some keys of a job's note."""
        self.notes[batch_id].update(keys)
        self._save(batch_id)

    def give(self, batch_id: str, **values: Any) -> None:
        """Write down values that a plan is about to give a job, by their names in `Settings`."""
        given = self.notes[batch_id]["given"]
        if new := {name: value for name, value in values.items() if value not in given[name]}:
            for name, value in new.items():
                given[name].append(value)
            self._save(batch_id)

    def forget(self, batch_id: str) -> None:
        """Delete the note on a job that has been put back."""
        (self._folder / f"{batch_id}.json").unlink()
        del self.notes[batch_id]

    def own_settings(self, live: LiveJob) -> Settings:
        """Return the settings that the job would have without any plan, with what its user has changed since."""
        now = Settings.of(live)
        if (note := self.notes.get(live.batch_id)) is None:
            return now
        own, given, hosts = Settings(*note["own"]), note["given"], self._hosts
        added = {condition for each in given["conditions"] for condition in each}
        return Settings(
            own.begin_s if now.begin_s in given["begin_s"] else now.begin_s,
            [each for each in now.conditions if each.replace("(failed)", "") not in added],
            own.required if hosts(now.required) in map(hosts, given["required"]) else now.required,
            own.excluded if hosts(now.excluded) in map(hosts, given["excluded"]) else now.excluded,
            _MARKED.sub("", now.comment),
            own.limit_s if now.limit_s in given["limit_s"] else now.limit_s,
        )

    def _save(self, batch_id: str) -> None:
        self._folder.mkdir(exist_ok=True)
        write_json(self._folder / f"{batch_id}.json", self.notes[batch_id])


def is_steered(folder: Path, batch_id: str) -> bool:
    """Whether the plan in a folder steers an adopted job, and has not left it alone or put it back."""
    return (_journal_folder(folder) / f"{batch_id}.json").exists()


def _journal_folder(folder: Path) -> Path:
    return folder / COMMON / "adopted"
