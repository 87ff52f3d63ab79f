import re
import shutil
from base64 import b64decode
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib.resources import files
from io import BytesIO
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from playwright.sync_api import expect, sync_playwright

import pulseplan as pp
from pulseplan.models.site_time import SiteTime
from pulseplan.reports.page.backtest import render_backtest
from pulseplan.reports.page.charts import LEFT_IN, RIGHT_IN, TOP_IN, WIDTH_IN
from pulseplan.reports.page.rendering import render_report

from plain_campaign import HOUR_S, job, plain_campaign, schedule_of

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
NAMES = ["<script>", "</script><img src=x onerror=alert(1)>", "<!--", "plain"]
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
WHOLE = "2025-10-26 00:00:00 to 2025-10-26 07:00:00"  # eight hours, since the clocks go back at 03:00

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on the path")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    """A report whose one job runs from hour 2 to 5 on the first of two nodes, and speeds up as the price falls at 4."""
    campaign = plain_campaign(
        [job(NAMES[1], 2 * HOUR_S, deadline_s=200 * 24 * HOUR_S)],
        nodes="n[1-2]",
        objective="cost",
        start="2025-10-26T00:00:00",
        timezone="Europe/Berlin",
        currency="<i>kr",
        signals={"time": pd.date_range("2025-10-25T22:00Z", periods=8, freq="h"), "price_per_kwh": [3] * 4 + [1] * 4},
    )
    schedule = schedule_of(
        (NAMES[1], "n1", 2 * HOUR_S, 4 * HOUR_S, 700), (NAMES[1], "n1", 4 * HOUR_S, 5 * HOUR_S, 1400)
    )
    path = tmp_path_factory.mktemp("night") / "report.html"
    path.write_text(render_report(campaign, pp.replay(campaign, schedule), {}, "given"), "utf-8")
    return path


@contextmanager
def opened(browser, path, **options):
    """Open a page offline, far from the site's time zone, and check that it asks for nothing and nothing goes wrong."""
    page = browser.new_page(offline=True, timezone_id="America/Los_Angeles", **options)
    faults, requests = [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("dialog", lambda dialog: faults.append(dialog) or dialog.dismiss())
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    yield page
    page.close()
    assert (faults, [url for url in requests if not url.startswith("data:")]) == ([], [path.as_uri()])


def on_first_node(page, share):
    """The point of the window that is this share of the way along the schedule's first node."""
    page.locator("figure").first.scroll_into_view_if_needed()
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    box = page.locator("figure img").first.bounding_box()
    inch = box["width"] / WIDTH_IN
    return box["x"] + inch * (LEFT_IN + share * (WIDTH_IN - LEFT_IN - RIGHT_IN)), box["y"] + inch * (TOP_IN + 0.3)


def drawn(page, chart):
    """What the script has drawn between the ends of a chart's time axis, as [row, column, red green blue]."""
    url = page.locator("canvas").nth(chart).evaluate("canvas => canvas.toDataURL()")
    pixels = imread(BytesIO(b64decode(url.partition(",")[2])))[..., :3]
    inch = pixels.shape[1] / WIDTH_IN
    return pixels[:, round(LEFT_IN * inch) : -round(RIGHT_IN * inch)]


def share_of_change(pixels):
    """How far along a row of pixels its last colour begins."""
    return 1 - np.argmax(np.abs(pixels[::-1] - pixels[-1]).sum(axis=1) > 0.1) / len(pixels)


@pytest.mark.usefixtures("_compiled")
def test_the_report_opens_offline_and_finds_each_job_whatever_its_name(browser, tmp_path):
    jobs = [job(name, HOUR_S, release_s=at * HOUR_S, deadline_s=(at + 1) * HOUR_S) for at, name in enumerate(NAMES)]
    pp.plan(plain_campaign(jobs), "easy").write(tmp_path)
    with opened(browser, tmp_path / "report.html") as page:
        expect(page.locator(".lead")).to_contain_text("It meets all 4 deadlines")
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 5
        for hour, name in enumerate(NAMES):
            page.fill("#job", name)
            expect(page.locator("#found")).to_contain_text(f"Job {name} finishes at")
            expect(page.locator("#pulses td").nth(1)).to_contain_text(f" 0{hour}:00:00")
            expect(page.locator("#pulses td").nth(3)).to_have_text("1400")
        page.get_by_role("button", name="Show it on the schedule").click()
        expect(page.locator("#period")).to_have_text("2025-01-01 02:00:00 to 2025-01-01 05:00:00")
        page.fill("#job", "no such job")
        expect(page.locator("#pulses")).to_be_hidden()
        page.get_by_role("link", name="<script>", exact=True).click()  # it has no slack, so it is at risk
        expect(page.locator("#found")).to_contain_text("Job <script> finishes at")
        page.set_viewport_size({"width": 800, "height": 600})
        assert page.evaluate("document.documentElement.scrollWidth <= window.innerWidth")


def test_pointing_at_a_job_tells_its_details_and_its_clock_at_that_moment(browser, night):
    with opened(browser, night) as page:
        details = page.locator("#tooltip dd")
        times = ["2025-10-26 02:00:00 +02:00", "2025-10-26 04:00:00", "2026-05-14 00:00:00"]
        for hour, clock in ((3, "700 MHz"), (4.5, "1400 MHz")):
            page.mouse.move(*on_first_node(page, hour / 8))
            # Two hours of 100 W at a price of 3, and one of 300 W at 1.
            expect(details).to_have_text([NAMES[1], "sim", "n1", *times, clock, "0.5 kWh", "0.9 <i>kr"])
            expect(details.first).to_be_visible()
        page.mouse.move(*on_first_node(page, 6 / 8))
        expect(page.locator("#tooltip dt")).to_have_text(["Time"])
        page.mouse.move(0, 0)
        expect(page.locator("#tooltip")).to_be_hidden()


def test_the_keyboard_zooms_and_pans_all_charts_together(browser, night):
    with opened(browser, night) as page:
        period, axes = page.locator("#period"), page.locator(".axis")
        expect(axes.first.locator("span")).to_have_text(
            ["00:00 Sun 26 Oct", "01:00", "02:00", "02:00", "03:00", "04:00", "05:00", "06:00", "07:00"]
        )
        for name in ("Zoom in", "Zoom in", "Later"):
            page.get_by_role("button", name=name).press("Enter")
        expect(period).to_have_text("2025-10-26 03:00:00 to 2025-10-26 05:00:00")
        expect(axes).to_have_text([re.compile(r"^03:00\sSun 26 Oct03:1503:30.*05:00$")] * 4)
        for name in ("Zoom out", "Earlier"):
            page.get_by_role("button", name=name).press("Space")
        expect(period).to_have_text("2025-10-26 01:00:00 to 2025-10-26 04:00:00")
        # Hours 1 to 5 are shown, so the clock, the power, the price and the heat all change three quarters along.
        schedule, power, heat = (drawn(page, chart) for chart in range(3))
        shares = [share_of_change(pixels[len(pixels) // 6, :-4]) for pixels in (schedule, heat)]
        for colour in ((0, 0x72, 0xB2), (0, 0x9E, 0x73)):  # of the nodes' power, and of the price
            is_line = np.abs(power - np.array(colour) / 255).sum(axis=2) < 0.1
            last_step = is_line[is_line[:, -20].argmax()]
            shares.append(last_step.argmax() / len(last_step))
        assert shares == pytest.approx([0.75] * 4, abs=0.005)
        page.get_by_role("button", name="Reset").press("Enter")
        expect(period).to_have_text(WHOLE)


def test_the_mouse_zooms_around_the_pointer_and_drags(browser, night):
    with opened(browser, night) as page:

        def hours():
            on_first_node(page, 0)  # waits for the next frame
            edges = page.locator("#period").inner_text().split(" to ")
            return [pd.Timedelta(edge.split()[1]).total_seconds() / HOUR_S for edge in edges]

        page.mouse.move(*on_first_node(page, 7 / 8))
        page.wait_for_timeout(500)  # or the wheel would go on scrolling the page
        page.mouse.wheel(0, -400)
        expect(page.locator("#period")).not_to_have_text(WHOLE)
        assert hours() == pytest.approx([4.25, 6.25], abs=0.02)
        page.mouse.down()
        page.mouse.move(*on_first_node(page, 5 / 8))
        page.mouse.up()
        assert hours() == pytest.approx([4.75, 6.75], abs=0.02)
        page.mouse.dblclick(*on_first_node(page, 1 / 2))
        assert hours() == pytest.approx([5.25, 6.25], abs=0.02)


def test_a_phone_can_zoom_and_tap_a_job(browser, night):
    with opened(browser, night, has_touch=True, viewport={"width": 390, "height": 800}) as page:
        page.get_by_role("button", name="Zoom in").tap()
        page.touchscreen.tap(*on_first_node(page, 5 / 8))
        expect(page.get_by_role("tooltip")).to_contain_text("1400 MHz")
        assert page.evaluate("document.documentElement.scrollWidth <= window.innerWidth")


@pytest.mark.parametrize("media", ["screen", "print"])
def test_without_scripts_and_in_print_the_pictures_show_and_no_control_does(browser, night, media):
    with opened(browser, night, java_script_enabled=media == "print") as page:
        page.emulate_media(media=media)
        expect(page.locator("figure img:visible")).to_have_count(4)
        expect(page.locator("button:visible, input:visible, canvas:visible, .axis:visible")).to_have_count(0)


def test_the_policy_lets_no_other_script_run(browser, night, tmp_path):
    added = "<script>document.title = 'ran'</script></body>"
    (path := tmp_path / "edited.html").write_text(night.read_text("utf-8").replace("</body>", added), "utf-8")
    page = browser.new_page(offline=True)
    page.goto(path.as_uri())
    expect(page.locator("#period")).to_have_text(WHOLE)
    assert page.title().startswith("pulseplan: ")


def test_a_backtests_page_zooms_and_tells_what_would_have_become_of_a_job(browser, backtested, tmp_path):
    figures = backtested([NAMES[1], "bo", "cy"], saving=-30, currency="<i>kr")
    (path := tmp_path / "report.html").write_text(render_backtest(figures), "utf-8")
    with opened(browser, path) as page:
        # The bars of a loss go left from zero. It is 1.2 parts from clocks, against a gain of 0.2 from timing.
        clocks, timing = (page.locator(f"#split rect.{kind}").bounding_box() for kind in ("clocks", "timing"))
        assert (clocks["x"] + clocks["width"], clocks["width"]) == pytest.approx(
            (timing["x"], 6 * timing["width"]), abs=0.5
        )
        page.get_by_role("button", name="Zoom in").click()
        page.get_by_role("button", name="Earlier").click()
        expect(page.locator("#period")).to_have_text("2025-01-05 20:00:00 to 2025-01-06 00:30:00")
        page.mouse.move(*on_first_node(page, 1.5 / 4.5))
        times = [f"2025-01-05 {hour}:00:00" for hour in (21, 20, 22)]
        times.insert(0, "2025-01-05 20:00:00 or earlier")
        expect(page.locator("#tooltip dd")).to_have_text(
            ["j0", NAMES[1], "n1", *times, "1 h", "1400 MHz", "700, 1400 MHz", "10 <i>kr"]
        )
        expect(page.locator("#tooltip dt").last).to_have_text("Adds")
        page.get_by_role("link", name="j2").click()
        expect(page.locator("#found")).to_have_text("Job j2 would have ended at 2025-01-06 00:00:00.")
        expect(page.locator("#result")).to_contain_text("3 h (late)")
        expect(page.locator("#pulses td").nth(5)).to_have_text("2025-01-05 23:00:00")
        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth <= window.innerWidth")


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/Havana", "Australia/Lord_Howe", "Asia/Kathmandu"])
def test_the_script_tells_the_time_as_the_pictures_and_tables_do(browser, zone):
    site_time, year_s = SiteTime(datetime(2025, 1, 1, 0, 0, 0, 250_000, UTC), ZoneInfo(zone), 1), 365 * 24 * HOUR_S
    settings = site_time.for_script(-2 * year_s, 3 * year_s)
    middles_s = [0, *(begin_s for begin_s, _ in settings["offsets"] if 0 < begin_s < year_s)]
    views = [[middle - length, middle + length] for middle in middles_s for length in (0.01 * 2**n for n in range(33))]
    page = browser.new_page(offline=True, timezone_id="Pacific/Auckland")
    page.add_script_tag(content=(files("pulseplan.reports.page") / "site_time.js").read_text("utf-8"))
    told = page.evaluate(
        """([settings, views]) => {
            const site = new SiteTime(settings);
            return views.map((view) => [view.map(site.text, site), site.ticks(...view, 9).map(Object.values)]);
        }""",
        [settings | {"offsets": list(map(list, settings["offsets"])), "stepsMs": list(settings["stepsMs"])}, views],
    )
    assert told == [[list(map(site_time.text, view)), list(map(list, site_time.ticks(*view, 9)))] for view in views]
