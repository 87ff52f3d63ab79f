"""The part of `watch` that acts: finding the export that is in force, and submitting a replan at each of its sites.

Each export's record names the replan that replaced it, so the exports form a chain, their *succession*. A *site hook*
is the background process that sets a plan's fans and supply air.
"""

import argparse
from collections.abc import Mapping
from pathlib import Path

from pulseplan.batch.sites import folders_of
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError, suggest
from pulseplan.onsite.plant import lacks_hook
from pulseplan.onsite.queues import via_shell
from pulseplan.onsite.records import PLAN, Record
from pulseplan.onsite.submission import Submission, submit, succession
from pulseplan.onsite.system import read_json, run
from pulseplan.tracking.replanning import BATCH
from pulseplan.tracking.submitted import Submitted
from pulseplan.watching.polling import Queues

REPLANS = "replans"  # the folder, in the first export, of the plans that `watch` writes


class Exports:
    """A first export and the replans that have replaced it in turn. Each is one folder, or one for each linked site.

    `shells` has, by site, a command that runs others there. A site without one has its batch system on this machine.
    """

    def __init__(self, campaign: Campaign, first: Path, shells: Mapping[str, str]) -> None:
        self._campaign, self._first, self._shells = campaign, first.resolve(), shells
        self.replans = self._first / REPLANS
        names = [site.name for site in campaign.cluster.sites]
        for name, shell in shells.items():
            if name not in names:
                raise InputError(f"--shell: {name!r} is not a site; {suggest(str(name), names)}")
            if "{command}" not in shell:
                raise InputError(f"--shell: the one for {name} has no {{command}}; write it as ssh HOST {{command}}")
        if not campaign.cluster.links and len({shells.get(name) for name in names}) > 1:
            raise InputError("--shell: sites without links share one batch system; give them all the same one, or none")

    def folders(self, export: Path) -> dict[Path, str | None]:
        """Return an export's folders, each with the shell of its site."""
        sites = self._campaign.cluster.sites
        first_sites = {path: sites[indices[0]] for path, indices in folders_of(self._campaign, export).items()}
        return {path: self._shells.get(site.name) for path, site in first_sites.items()}

    def queues(self, submitted: Submitted) -> Queues:
        """Return each folder of a submitted export with its batch system."""
        shells = self.folders(submitted.path)
        return [(folder, Submission(folder.path, shells[folder.path]).queue) for folder in submitted.folders]

    def succession(self) -> list[Path]:
        """List the first export and its replans. The last is in force, once any of its sites has submitted it."""
        by_site = [succession(folder) for folder in self.folders(self._first)]
        longest = max(by_site, key=len)
        return [folder.parent for folder in longest] if self._campaign.cluster.links else longest

    def recover(self) -> None:
        """Undo or complete every submission that was cut short, and start any site hook that should be running."""
        for export in [*sorted(self.replans.glob(f"*/{BATCH}")), self.succession()[-1]]:
            for folder, shell in self.folders(export).items():
                record = Record.read(folder)
                if record.undo is not None or record.redo is not None:  # it has a step left to undo or to complete
                    Submission(folder, shell).recover()
        for folder, shell in self.folders(self.succession()[-1]).items():
            if lacks_hook(folder):
                _submit(folder, shell)

    def complete(self) -> None:
        """Submit the replan in force at the sites that have not done so yet."""
        *earlier, latest = self.succession()
        for folder, shell in self.folders(latest).items():
            if earlier and not Record.read(folder).is_begun:
                _submit(folder, shell)

    def submit_more(self) -> None:
        """Submit the jobs of the plan in force that were waiting for room in a queue."""
        for folder, shell in self.folders(self.succession()[-1]).items():
            if read_json(folder / PLAN)["max_queued"]:
                _submit(folder, shell)

    def apply(self, export: Path) -> None:
        """Submit a replan. With several sites, none submits until each has passed a dry run."""
        folders = self.folders(export)
        if len(folders) > 1:
            for folder, shell in folders.items():
                _submit(folder, shell, is_dry=True)
        for folder, shell in folders.items():
            _submit(folder, shell)


def _submit(folder: Path, shell: str | None, *, is_dry: bool = False) -> None:
    """Do what the folder's `submit.sh --no-wait` does, at its site."""
    if shell:
        run(via_shell(shell, [str(folder / "submit.sh"), "--dry-run" if is_dry else "--no-wait"]))
        return
    unset = dict.fromkeys(("shift", "max_queued", "set_fan", "set_supply"))
    submit(argparse.Namespace(folder=folder, dry_run=is_dry, no_wait=True, skip_check=False, own_plant=False, **unset))
