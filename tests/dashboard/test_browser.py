"""`perfpar dashboard` as users meet it: a real server and a real Chromium."""

import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

import perfpar.history
from tests.dashboard import histories as made
from tests.history.folders import commit_hash, write_judged, write_result

DASHBOARD = [sys.executable, "-m", "perfpar", "dashboard"]
PATIENCE_MS = 90_000


@contextmanager
def served(folder):
    """Yields the URL and the process. Ctrl-C must end it cleanly."""
    command = [*DASHBOARD, folder, "--port", "0"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            lines = (re.search(r"http://\S+", line) for line in server.stdout)
            yield next(filter(None, lines))[0], server
            server.send_signal(signal.SIGINT)
            assert server.wait(60) == 0
        finally:
            server.kill()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        found = (shutil.which(name) for name in ("chromium", "chromium-browser", "google-chrome"))
        program = next(filter(None, found), playwright.chromium.executable_path)
        if not Path(program).exists():
            pytest.skip("Chromium is not installed")
        expect.set_options(timeout=PATIENCE_MS)
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """Fails the test if the page asks any other host for anything."""
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        context.set_default_timeout(PATIENCE_MS)
        elsewhere = []

        def refuse(route):
            elsewhere.append(route.request.url)
            route.abort()

        context.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), refuse)
        yield context.new_page()
        assert elsewhere == []


def test_two_clicks_lead_to_the_first_mismatch_of_the_demo(page, demo_project):
    table = perfpar.history.load(demo_project)
    (wrong,) = set(table.commit[table.status == "FAIL"])
    with served(demo_project) as (url, _):
        page.goto(url)
        failing = page.locator("table.commits tr", has_text="FAIL")
        expect(failing).to_contain_text(wrong[:8])
        failing.get_by_role("link").click()
        expect(page.locator("h1")).to_contain_text("broke")
        broken = page.locator("table.attention tr", has_text="broke")
        broken.get_by_role("link", name="Evidence").first.click()

        mismatch = page.locator("h3:text('First mismatch') + table")
        expect(mismatch).to_contain_text(re.compile(r"\[\d+"))
        seen, address = mismatch.inner_text(), page.url
        assert wrong in address
        page.go_back()
        expect(page.locator("h1")).to_contain_text("broke")

        page.goto(address)
        expect(mismatch).to_have_text(seen, use_inner_text=True)


def test_points_filters_and_the_report_work_and_text_stays_text(page, tmp_path):
    with served(made.write_history(tmp_path)) as (url, _):
        page.goto(f"{url}/trends?benchmark={made.PLAIN}.track_time&with=none")
        point = page.locator(".subplot.xy .trace .point").nth(made.SLOWER_FROM)
        expect(page.locator("[data-test-script-state=notRunning]")).to_be_attached()
        point.hover(force=True)
        expect(page.locator(".hoverlayer")).to_contain_text(made.SUBJECT)
        point.click(force=True)
        expect(page.get_by_text("step: 1.50× slower")).to_be_visible()
        expect(page.locator(".pp p", has_text=f"{made.SUBJECT} {made.SLOWER_FROM}")).to_be_visible()
        expect(page).to_have_url(re.compile(commit_hash(made.SLOWER_FROM)))

        page.locator("nav").get_by_role("link", name="Compare").click()
        expect(page.locator("h1")).to_contain_text("1 slower")
        with page.expect_download() as download:
            page.get_by_role("button", name="Download the Markdown report").click()
        assert "1.50× slower" in download.value.path().read_text(encoding="utf-8")

        page.get_by_role("textbox", name="Search").fill("onnx")
        page.keyboard.press("Enter")
        expect(page.locator("table.results tbody tr")).to_have_text([re.compile(made.PEER)])
        expect(page).to_have_url(re.compile(f"base={commit_hash(made.SLOWER_FROM - 1)}.*q=onnx"))
        page.reload()
        expect(page.locator("table.results tbody tr")).to_have_text([re.compile(made.PEER)])


def test_new_results_appear_and_the_server_keeps_to_loopback(page, tmp_path):
    with served(tmp_path) as (url, server):
        page.goto(url)
        expect(page.locator("h1")).to_have_text("No results yet")
        assert not any(tmp_path.iterdir())
        write_result(tmp_path, 0, {"time_arrival": 0.25})
        expect(page.locator("table.results")).to_contain_text("time_arrival")
        connections = psutil.Process(server.pid).net_connections()
        assert {end.ip for c in connections for end in (c.laddr, c.raddr) if end} == {"127.0.0.1"}

        passing = {f"s.case{n}/b/float32/cpu": (0.1, "PASS") for n in range(60)}
        write_judged(tmp_path, 1, {**passing, made.PLAIN: (0.1, "FAIL")})
        page.get_by_role("link", name="Evidence").click()
        # In a map that scrolls, the chosen cell must not lie under the sticky header.
        page.locator("table.map a.current").wait_for()
        page.wait_for_function("""() => {
            const cell = document.querySelector("table.map a.current");
            const {x, y} = cell.getBoundingClientRect();
            return cell.contains(document.elementFromPoint(x + 5, y + 5));
        }""")


def test_a_missing_folder_or_a_busy_port_exits_2(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        busy = [tmp_path, "--port", str(taken.getsockname()[1])]
        for arguments, reason in [([tmp_path / "x"], "does not exist"), (busy, "cannot listen")]:
            done = subprocess.run([*DASHBOARD, *arguments], capture_output=True, text=True)
            assert done.returncode == 2
            assert reason in done.stderr
