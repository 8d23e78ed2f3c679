"""`perfpar dashboard` as users meet it: a real server and a real Chromium."""

import re
import shlex
import shutil
import signal
import socket
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

import perfpar.history
from tests.dashboard import histories as made
from tests.history.folders import commit_hash, write_judged, write_result
from tests.scratch import perfpar as run_perfpar
from tests.scratch import started

pytestmark = pytest.mark.slow

DASHBOARD = [sys.executable, "-m", "perfpar", "dashboard"]
PATIENCE_MS = 90_000


@contextmanager
def served(folder):
    """Yields the URL and the process. Ctrl-C must end it cleanly."""
    command = [*DASHBOARD, folder, "--port", "0"]
    with started(command, cwd=folder, stderr=None) as server:
        lines = (re.search(r"http://\S+", line) for line in server.stdout)
        yield next(filter(None, lines))[0], server
        server.send_signal(signal.SIGINT)
        assert server.wait(60) == 0


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        found = (shutil.which(name) for name in ("chromium", "chromium-browser", "google-chrome"))
        program = next(filter(None, found), playwright.chromium.executable_path)
        if not Path(program).exists():
            pytest.skip("Chromium is not installed")
        expect.set_options(timeout=PATIENCE_MS)
        # This keeps it to loopback. Playwright's own way, a route, would turn the cache off.
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=program, args=[rules])


@pytest.fixture(scope="module")
def history_url(tmp_path_factory):
    with served(made.write_history(tmp_path_factory.mktemp("results"))) as (url, _):
        yield url


@contextmanager
def opened(browser, **options):
    """Fails the test if the page asks any other host for anything."""
    with browser.new_context(**options) as context:
        context.set_default_timeout(PATIENCE_MS)
        asked = []
        context.on("request", lambda request: asked.append(request.url))
        yield context.new_page()
        assert [url for url in asked if re.match(r"https?://(?!127\.0\.0\.1:)", url)] == []


@pytest.fixture
def page(browser):
    with opened(browser, viewport={"width": 1280, "height": 900}) as page:
        yield page


@pytest.fixture
def phone(browser):
    size = {"width": 390, "height": 844}
    with opened(browser, viewport=size, has_touch=True, is_mobile=True) as page:
        yield page


def settled(page):
    expect(page.locator("[data-test-script-state=notRunning]")).to_be_attached()


def choose(page, label, option):
    page.get_by_role("combobox", name=label).click()
    page.get_by_role("option", name=option).click()


def middle(element):
    box = element.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_two_clicks_lead_to_the_first_mismatch_of_the_demo(page, demo_project):
    table = perfpar.history.load(demo_project)
    (wrong,) = set(table.commit[(table.status == "FAIL") & (table.suite == "softmax")])
    with served(demo_project) as (url, _):
        page.goto(url)
        failing = page.locator("table.commits tr", has_text="4 FAIL")
        expect(failing).to_contain_text(wrong[:8])
        failing.get_by_role("link").click()
        expect(page.locator("h1")).to_contain_text("4 newly failing")
        # The table of the commit before stays a moment longer than its headline.
        broken = page.locator("table.attention tr", has_text="newly failing").filter(
            has_text="softmax."
        )
        broken.get_by_role("link", name="Evidence").first.click()

        mismatch = page.locator("h3:text('First mismatch') + table")
        expect(mismatch).to_contain_text(re.compile(r"\[\d+"))
        seen, address = mismatch.inner_text(), page.url
        assert wrong in address
        page.go_back()
        expect(page.locator("h1")).to_contain_text("4 newly failing")

        page.goto(address)
        expect(mismatch).to_have_text(seen, use_inner_text=True)


def offered(page):
    """The commands on a page, as its copy buttons or a click on one give them."""
    expect(page.locator(".pp h1, .pp .notice").first).to_be_visible()
    expect(page.get_by_text("Reading /")).to_be_attached()
    settled(page)
    blocks = page.locator(".pp h3", has_text=re.compile("^(Reproduce|Bisect)")).count()
    expect(page.locator("[data-testid=stCode] code")).to_have_count(blocks)  # they load late
    texts = page.locator("code").all_text_contents()
    return [text.strip() for text in texts if text.startswith("perfpar ")]


def test_every_command_that_the_demos_pages_offer_works_in_another_folder(
    page, demo_copy, tmp_path
):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    table = perfpar.history.load(demo_copy)
    exp2 = table[table.subject.str.contains("exp2")].commit.iloc[0]
    cut = Path(table[table.order == 0].file.iloc[0])
    cut.write_bytes(cut.read_bytes()[:-99])
    main = "softmax.main/numpy/float32/cpu.track_time"
    views = ["", "changes", "compare", "parity", "accuracy"]
    views += [f"compare?across={kind}" for kind in ("backend", "dtype", "device", "paired")]
    views += [f"trends?benchmark={main}&commit={exp2}"]
    commands = {}
    with served(demo_copy) as (url, _):
        for view in views:
            page.goto(f"{url}/{view}")
            commands = dict.fromkeys(offered(page), view) | commands
    assert {line.split()[1] for line in commands} >= {"run", "bisect", "compare"}

    said = {}
    for line, view in commands.items():
        words = shlex.split(line)[1:]
        if "--run" in words and "--bench" not in words:  # or all of the demo is measured in pairs
            words += ["--bench", "decoder"]
        done = run_perfpar(elsewhere, *words, PERFPAR_MAX_PAIRS="6")
        assert done.returncode in (0, 1), f"{line}\n{done.stderr}"
        said[view.partition("?")[0], line.split()[1]] = done.stdout
    assert "rope_theta" in said["parity", "run"]
    assert f"The first wrong commit:\n  {table.commit.iloc[-1]}" in said["parity", "bisect"]
    assert f"The first less accurate commit:\n  {exp2}" in said["trends", "bisect"]
    assert set(perfpar.history.load(demo_copy).commit) == set(table.commit)  # the cut one too
    assert not any(elsewhere.iterdir())


def test_points_filters_and_the_report_work_and_text_stays_text(page, history_url):
    page.goto(f"{history_url}/trends?benchmark={made.PLAIN}.track_time&with=none")
    point = page.locator(".subplot.xy .trace .point").nth(made.SLOWER_FROM)
    settled(page)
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


def test_a_zoom_outlives_a_click_and_a_view_keeps_its_place(page, history_url):
    page.goto(f"{history_url}/changes")
    page.locator("tr", has_text="1.50× slower").get_by_role("link", name=made.PLAIN).click()
    expect(page.get_by_text("step: 1.50× slower")).to_be_visible()
    points = page.locator(".subplot.xy .trace").filter(has=page.locator(".point")).first
    points = points.locator(".point")
    expect(points).to_have_count(made.COMMITS)
    settled(page)
    (left, y), (right, _) = middle(points.nth(14)), middle(points.nth(20))
    page.mouse.move(left - 5, y)
    page.mouse.down()
    page.mouse.move(right + 5, y, steps=5)
    page.mouse.up()
    zoomed = "document.querySelector('.js-plotly-plot')?.layout?.xaxis.range[0] > 13"
    page.wait_for_function(zoomed)
    expect(page.locator(".xtick", has_text=commit_hash(16)[:8])).to_contain_text("2022-01-24")
    page.wait_for_timeout(500)  # sooner, Plotly would take the next press for a double click
    points.nth(17).hover(force=True)
    expect(page.locator(".hoverlayer")).to_contain_text(commit_hash(17)[:8])
    points.nth(17).click(force=True)
    expect(page).to_have_url(re.compile(commit_hash(17)))
    highlight = "document.querySelector('.js-plotly-plot')?.layout?.shapes[0].x0 > 16"
    page.wait_for_function(f"{highlight} && {zoomed}")

    page.goto(f"{history_url}/parity")
    last = commit_hash(made.COMMITS - 1)
    expect(page).to_have_url(re.compile(f"commit={last}.*variant=decoder.step%2Ftorch"))
    choose(page, "Commit", commit_hash(20)[:8])
    expect(page.locator("h2.first + div")).to_contain_text(commit_hash(20)[:8])
    expect(page.locator("h2.first")).to_contain_text(made.PLAIN)

    page.locator("nav").get_by_role("link", name="Compare").click()
    choose(page, "Compare", "Implementations")
    expect(page.locator(".banner")).to_contain_text(f"{commit_hash(20)[:8]} onnxruntime")

    page.locator("nav").get_by_role("link", name="Overview").click()
    page.locator("a.tile", has_text="skipped").click()
    skipped = page.locator("table.results tbody tr")
    expect(skipped).to_have_text([re.compile("no CUDA device")])
    expect(skipped).to_be_in_viewport()


def test_a_phone_shows_a_kernel_and_a_server_on_cuda_on_two_machines(phone, tmp_path):
    with served(made.write_gpu_lab(tmp_path)) as (url, _):
        phone.goto(f"{url}/?machine=a100")
        phone.get_by_role("link", name="2 on h100").tap()
        expect(phone.locator("h1")).to_contain_text("2 still failing")

        shape = f"{made.timed_shape(4096)}.track_time"
        phone.goto(f"{url}/trends?machine=h100&benchmark={shape}&with=none")
        for words in ("triton (wrong)", "share of the device's peak", "Shapes tried", "Error map"):
            expect(phone.get_by_text(words).first).to_be_attached()
        settled(phone)
        phone.get_by_role("combobox", name="Benchmark").click()
        expect(phone.get_by_role("option").first).to_be_visible()
        is_whole = "e => e.scrollWidth <= e.clientWidth && e.getBoundingClientRect().right <= 390"
        entries = phone.locator("[role=option] > div")
        assert all(entries.evaluate_all(f"all => all.map({is_whole})"))
        phone.keyboard.press("Escape")
        chart = phone.locator(".js-plotly-plot").first
        assert chart.locator(".draglayer .xy .nsewdrag").bounding_box()["width"] > 290
        point = chart.locator(".subplot.xy .trace .point").nth(5)
        point.scroll_into_view_if_needed()
        phone.touchscreen.tap(*middle(point))
        expect(phone).to_have_url(re.compile(commit_hash(5)))
        expect(phone.locator(".pp p", has_text=commit_hash(5)[:8])).to_be_attached()
        phone.get_by_role("link", name="Evidence").tap()
        expect(phone.locator("h2.first")).to_contain_text(made.timed_shape(4096))
        expect(phone.locator("h2.first")).to_be_in_viewport()

        phone.goto(f"{url}/trends?machine=h100&benchmark={made.FIRST_TOKEN}.track_time")
        for words in ("in greedy_text", "Time between tokens", "99th percentile"):
            expect(phone.get_by_text(words).first).to_be_attached()
        expect(phone.locator("mark.departed")).to_have_text("lime")
        assert phone.evaluate("document.querySelector('[data-testid=stMain]').scrollWidth") == 390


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
            done = run_perfpar(tmp_path, "dashboard", *arguments)
            assert done.returncode == 2
            assert reason in done.stderr


def test_the_report_opens_offline_with_its_figures_and_text_stays_text(page, tmp_path):
    name = "time_</script><img src=x>"
    folder = made.write_history(tmp_path / "results")
    for number in range(made.COMMITS):
        write_result(folder, number, {name: 1.0 + (number > 9)}, machine="other")
    assert run_perfpar(tmp_path, "report", folder, "--output", "page.html").returncode == 0
    asked, problems = [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("pageerror", lambda error: problems.append(error))
    page.goto((tmp_path / "page.html").as_uri())
    expect(page.locator("h1")).to_have_text("2 broke, 2 slower")
    for text in (name, made.SUBJECT, "1.50× slower", "First mismatch"):
        expect(page.locator("main")).to_contain_text(text)
    page.get_by_role("link", name=name).click()
    expect(page.locator("section:target .trace .point").first).to_be_visible()
    assert (len(asked), problems, page.locator("img").count()) == (1, [], 0)
