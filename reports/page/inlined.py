"""The style sheet and the script that a page carries inside it, and the policy that lets nothing else load or run."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import NamedTuple


class Inlined(NamedTuple):
    """The exact content of a page's style element and of its script element, and its content security policy."""

    style: str
    script: str
    policy: str


@cache
def inlined(details_script: str) -> Inlined:
    """Read the style sheet and the scripts, and allow them by their digests.

    `details_script` is the name of the page's own script, which puts a job's details into words.
    """
    # Each script uses only those before it.
    names = ("page.css", "site_time.js", "jobs.js", details_script, "charts.js", "timeline.js", "lookup.js")
    style, *scripts = ((files(__package__) / name).read_text("utf-8") for name in names)
    script = "\n".join(scripts)
    policy = (
        f"default-src 'none'; img-src data:; style-src {_source(style)}; script-src {_source(script)}; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    return Inlined(style, script, policy)


def _source(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
