import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import pulseplan as pp

from plain_campaign import HOUR_S, job, plain_campaign

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
NAMES = ["<script>", "</script><img src=x onerror=alert(1)>", "<!--", "plain"]
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on the path")
@pytest.mark.usefixtures("_compiled")
def test_the_report_opens_offline_and_finds_each_job_whatever_its_name(tmp_path):
    jobs = [job(name, HOUR_S, release_s=at * HOUR_S, deadline_s=(at + 1) * HOUR_S) for at, name in enumerate(NAMES)]
    pp.plan(plain_campaign(jobs), "easy").write(tmp_path)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET).new_page(offline=True)
        faults, requests = [], []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog) or dialog.dismiss())
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address := (tmp_path / "report.html").as_uri())

        expect(page.locator(".lead")).to_contain_text("It meets all 4 deadlines")
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 5
        for hour, name in enumerate(NAMES):
            page.fill("#job", name)
            expect(page.locator("#found")).to_contain_text(f"Job {name} finishes at")
            expect(page.locator("#pulses td").nth(1)).to_contain_text(f" 0{hour}:00:00")
            expect(page.locator("#pulses td").nth(3)).to_have_text("1400")
        page.fill("#job", "no such job")
        expect(page.locator("#pulses")).to_be_hidden()
        page.get_by_role("link", name="<script>", exact=True).click()  # it has no slack, so it is at risk
        expect(page.locator("#found")).to_contain_text("Job <script> finishes at")
        page.set_viewport_size({"width": 800, "height": 600})
        assert page.evaluate("document.documentElement.scrollWidth <= window.innerWidth")
    assert (faults, [url for url in requests if not url.startswith("data:")]) == ([], [address])
