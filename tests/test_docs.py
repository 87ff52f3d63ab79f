"""The manual's examples, run as written."""

import json
import os
import re
import runpy
import shlex
import subprocess
import sysconfig
import tomllib
from pathlib import Path

import jsonschema
import pytest
import typer

import pulseplan as pp
from pulseplan.cli.main import app
from pulseplan.data.campaigns.schema import json_schema
from pulseplan.data.examples import write_example

from small_campaign import JOBS, edited, write_campaign
from support import SHARED, needs_shared

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
pytestmark = pytest.mark.usefixtures("_compiled")


def blocks(page, language, heading=None):
    """The page's code blocks in one language, or only those between a heading and the next."""
    text = (ROOT / page).read_text("utf-8")
    if heading:
        text = text.split(f"# {heading}\n")[1].partition("\n##")[0]
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def run_shell(script, folder):
    script = script.replace("--out plan", "--out plan --iterations 2")  # instead of a minute's search
    script = script.replace("--seeds 3 --time-limit 10", "--seeds 2 --iterations 1")
    script = script.replace("--time-limit 20", "--iterations 2")
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    subprocess.run(["bash", "-ec", script], cwd=folder, env=os.environ | {"PATH": path}, check=True)


def test_the_tutorial_runs(tmp_path):
    run_shell("".join(blocks("docs/tutorial.md", "sh")), tmp_path)
    for folder, objective in (("plan", "cost"), ("energy", "energy")):
        summary = json.loads((tmp_path / folder / "summary.json").read_text())
        assert summary["valid"]
        assert summary["objective"] == objective
    assert (tmp_path / "plan/report.html").stat().st_size
    assert (tmp_path / "batch/submit.sh").stat().st_size


@needs_shared
@pytest.mark.parametrize("trace", ["swf/KTH-SP2-1996.swf", "sacct/xdmod-phillips.noheader.txt"])
def test_the_importing_page_takes_a_real_trace_to_a_replayed_plan(trace, tmp_path):
    from_swf, from_sacct = blocks("docs/importing.md", "sh", "From a trace to a checked plan")
    source = SHARED / "data/traces" / trace
    if trace.startswith("swf"):
        (tmp_path / source.name).symlink_to(source.resolve())
        script = from_swf
    else:
        header = (
            "JobID|JobIDRaw|Cluster|Partition|QOS|Account|Group|GID|User|UID|Submit|Eligible|Start|End|Elapsed|ExitCode"
            "|State|NNodes|NCPUS|ReqCPUS|ReqMem|ReqTRES|AllocTRES|Timelimit|NodeList|JobName\n"
        )
        (tmp_path / "sacct.txt").write_bytes(header.encode() + source.read_bytes())
        script = from_sacct.partition("\n")[2] + from_swf[from_swf.index("cat >") :]
    run_shell(script, tmp_path)
    summary = json.loads((tmp_path / "plan/summary.json").read_text())
    assert summary["valid"]
    assert summary["value"] < summary["baselines"]["top_clock"]["value"]


@pytest.mark.parametrize(
    ("page", "commands_heading", "python_heading", "written"),
    [
        ("uncertainty", "Uncertainty", "Robust planning", "batch/submit.sh"),
        ("python", "Comparing solvers", "In a notebook", "comparison/comparison.csv"),
        ("planning", "The report", None, "stressed.html"),
    ],
)
def test_a_page_that_starts_from_the_example_runs(page, commands_heading, python_heading, written, tmp_path):
    run_shell("".join(blocks(f"docs/{page}.md", "sh", commands_heading)), tmp_path)
    assert (tmp_path / written).stat().st_size
    if python_heading:
        [block] = blocks(f"docs/{page}.md", "python", python_heading)
        exec(block, {})


def test_the_command_reference_is_current():
    current_page = runpy.run_path(str(ROOT / "docs/commands.py"))["current_page"]
    assert (ROOT / "docs/commands.md").read_text("utf-8") == current_page(), "run docs/commands.py"


def test_every_command_in_the_manual_has_the_options_that_it_is_shown_with():
    script = "".join(block for page in PAGES for block in blocks(page, "sh")).replace("\\\n", "")
    lines = [line for line in re.findall(r"^pulseplan (.*)", script, re.MULTILINE) if " -- " not in line]
    assert len(lines) > 30
    for line in lines:
        command, words = typer.main.get_command(app), shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        known = {name for option in command.params for name in (*option.opts, *option.secondary_opts)}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= known, line


def test_the_python_page_names_the_whole_api():
    assert set(pp.__all__) <= set(re.findall(r"`(\w+)", (ROOT / "docs/python.md").read_text("utf-8")))


def test_the_published_schema_is_current_and_agrees_with_the_loader(tmp_path):
    schema = json.loads((ROOT / "docs/campaign.schema.json").read_text("utf-8"))
    assert schema == json_schema()
    validator = jsonschema.Draft202012Validator(schema)
    for path in (ROOT / "data/examples").rglob("*.toml"):
        settings = tomllib.loads(path.read_text("utf-8"))
        settings["start"] = str(settings["start"])  # as an editor hands it over
        validator.validate(settings)
        assert not any(validator.is_valid(settings | slip) for slip in ({"slots_s": 1}, {"slot_s": -1}))


def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_example("demo")
    names = {}
    for heading in ("Planning", "Your own solver", "Your own constraints"):  # the comparison has its own test
        [block] = blocks("docs/python.md", "python", heading)
        exec(block, names)
    assert names["best"].value <= names["quick"].value
    assert "horizon" in {violation.rule for violation in names["result"].replay.violations}
    assert names["limited"].valid


def test_the_model_page_replays_a_schedule_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(write_campaign(tmp_path))
    Path("schedule.csv").write_text("job,nodes,start_s,end_s,clock_mhz\n007,n[1-3],0,1200,1400\n")
    [block] = blocks("docs/model.md", "python")
    exec(block, {})
    violation, _, hungriest, *_ = capsys.readouterr().out.splitlines()
    assert violation.startswith("missing_job job NA")
    assert hungriest.split()[1] == "007"


def test_the_planning_page_prints_the_findings(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(write_campaign(tmp_path, jobs=edited(JOBS, "30,,007", "30,1500,007")))
    [block] = blocks("docs/planning.md", "python", "What one more would save")
    exec(block, {})
    late, *worth = capsys.readouterr().out.splitlines()
    assert late.startswith("NA predecessor job job 007")
    assert [line.split()[0] for line in worth] == ["node", "degree"]


def test_links_between_pages_lead_somewhere():
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for target, anchor in re.findall(r"\]\(((?:\w+/)?[\w-]+\.md)?(?:#([\w-]+))?\)", page.read_text("utf-8")):
            text = (page.parent / target if target else page).read_text("utf-8")
            headings = {re.sub(r"[^\w -]", "", line).strip().lower().replace(" ", "-") for line in text.splitlines()}
            assert not anchor or anchor in headings, f"{page.name}: {target}#{anchor}"
