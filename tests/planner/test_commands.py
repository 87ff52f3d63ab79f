import contextlib
import json
import os
import signal
import subprocess
import sys

import pandas as pd
import pytest

from pulseplan.data.outputs.record import RECORD

from small_campaign import JOBS, SETTINGS, SIGNALS, edited, write_campaign

PLAN = ("plan", "campaign.toml", "--out", "plan", "--iterations", 2)
FILES = {"schedule.csv", "schedule.parquet", "summary.json", "report.html", RECORD}


def names_in(folder):
    return {path.name for path in folder.iterdir()}


def test_a_plan_is_written_and_replays_to_its_summary(run, tmp_path):
    write_campaign(tmp_path)
    planned = run(*PLAN, "--seed", 3)
    assert (planned.status, planned.err) == (0, "")
    assert all(text in planned.out for text in ("peak facility power", "top clock", "best fixed clock"))
    assert names_in(tmp_path / "plan") == FILES
    summary = json.loads((tmp_path / "plan/summary.json").read_text())
    assert (summary["solver"], summary["seed"]) == ("auto", 3)
    assert summary["lower_bound"] <= summary["value"]
    assert summary["gap"] == pytest.approx(0, abs=1e-6)
    assert summary["value"] <= summary["baselines"]["top_clock"]["value"]
    assert summary["baselines"]["best_fixed_clock"]["late_jobs"] == 0
    for name in ("schedule.csv", "schedule.parquet"):
        replayed = run("replay", "campaign.toml", f"plan/{name}", "--json")
        measured = json.loads(replayed.out)
        assert (replayed.status, measured.pop("violations")) == (0, [])
        assert measured == {key: summary[key] for key in measured}


def test_replay_names_what_a_hand_edit_broke(run, tmp_path):
    write_campaign(tmp_path)
    run(*PLAN)
    schedule = pd.read_csv(tmp_path / "plan/schedule.csv", dtype=str, keep_default_na=False)
    schedule[schedule["job"] != "NA"].to_csv(tmp_path / "edited.csv", index=False)
    assert "missing_job: job NA" in run("replay", ".", "edited.csv").out
    replayed = run("replay", ".", "edited.csv", "--json")
    [violation] = json.loads(replayed.out)["violations"]
    assert (replayed.status, violation["rule"], violation["job"]) == (1, "missing_job", "NA")
    assert {"node", "time_s", "excess"} <= set(violation)


def test_tables_from_a_spreadsheet_give_the_same_plan(run, tmp_path):
    def as_saved(text):
        header, *rows = text.replace(",", ";").replace(".", ",").splitlines()
        return "\ufeffMy table\r\n\r\n" + "\r\n".join([header.upper(), ";;", *rows, ";;"])

    plans = []
    for save in (str, as_saved):
        write_campaign(tmp_path, jobs=save(JOBS), signals=save(SIGNALS))
        assert run(*PLAN).status == 0
        plans.append((tmp_path / "plan/schedule.csv").read_text())
    assert plans[0] == plans[1]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("plan", "nowhere.toml", "--out", "plan"), "nowhere.toml: there is no such file"),
        (("plan", ".", "--out", "jobs.csv/plan"), "jobs.csv is not a folder"),
        (("plan", ".", "--out", "plan", "--time-limit", -1), "time limit is -1"),
        (("plan", ".", "--out", "plan", "--gap", 5), "the gap is 5.0; give a share"),
        (("plan", ".", "--out", "plan", "--solver", "best"), "no solver 'best'"),
        (("plan", ".", "--out", "plan", "--start-from", "jobs.csv"), "jobs.csv"),
        (("plan", ".", "--out", "plan", "--start-from", "other.csv"), "other.csv: "),
        (("replay", ".", "other.csv"), "other.csv: "),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(run, tmp_path, arguments, expected):
    write_campaign(tmp_path)
    (tmp_path / "other.csv").write_text("job,nodes,start_s,end_s,clock_mhz\nstranger,n1,0,600,700\n")
    outcome = run(*arguments)
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert expected in outcome.err
    assert not (tmp_path / "plan").exists()


def test_an_impossible_campaign_leaves_no_schedule_and_loses_no_earlier_one(run, tmp_path):
    write_campaign(tmp_path)
    run(*PLAN)
    earlier = (tmp_path / "plan/schedule.csv").read_text()
    write_campaign(tmp_path, settings=edited(SETTINGS, "limit_c = 80", "limit_c = 33"))
    outcome = run(*PLAN)
    assert (outcome.status, outcome.out) == (1, "")
    assert "job NA cannot stay under 33 C on any node even at 700 MHz" in outcome.err
    assert names_in(tmp_path / "plan") == {"summary.json", "report.html", "previous", RECORD}
    assert json.loads((tmp_path / "plan/summary.json").read_text())["valid"] is False
    assert (tmp_path / "plan/previous/schedule.csv").read_text() == earlier


def test_a_job_id_stays_text_on_the_terminal_and_in_a_spreadsheet(run, tmp_path):
    write_campaign(tmp_path, jobs=JOBS + "=1+1\x1b[2J,sim,1,1,60,0,,\n")
    assert run(*PLAN).status == 0
    assert "\n'=1+1" in (tmp_path / "plan/schedule.csv").read_text()
    assert run("replay", ".", "plan/schedule.csv").status == 0
    (tmp_path / "empty.csv").write_text("job,nodes,start_s,end_s,clock_mhz\n")
    assert r"=1+1\x1b[2J" in run("replay", ".", "empty.csv").out


def test_ctrl_c_while_the_report_is_drawn_loses_nothing(run, tmp_path, monkeypatch):
    monkeypatch.setattr("pulseplan.outputs.render_page", lambda *_, **__: signal.raise_signal(signal.SIGINT) or "page")
    write_campaign(tmp_path)
    assert run(*PLAN).status == 0
    assert names_in(tmp_path / "plan") == FILES


def test_a_terminal_shows_progress_and_ctrl_c_writes_the_plan(run, tmp_path):
    pty = pytest.importorskip("pty")
    run("example", ".")
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "pulseplan", "plan", ".", "--out", "plan", "--time-limit", "600"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"}
    ) as planner:
        os.close(terminal)
        shown = b""
        while b"Ctrl-C keeps it" not in shown:
            shown += os.read(screen, 4096)
        planner.send_signal(signal.SIGINT)
        with contextlib.suppress(OSError):  # reading fails once the command has closed the terminal
            while os.read(screen, 4096):
                pass
        assert b"interrupted" in planner.stdout.read()
    os.close(screen)
    assert planner.returncode == 0
    assert run("replay", ".", "plan/schedule.csv").status == 0
