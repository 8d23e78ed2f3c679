import json
import signal
import sys
from xml.etree import ElementTree

import psutil
import pytest

from perfpar.compare.paired.store import load_comparisons
from tests.compare.plain_project import CONFIG, PlainProject
from tests.scratch import is_gone, wait_for

pytestmark = pytest.mark.slow

EVERY_KIND = """
import random, signal, time

class Sized:
    params = [[1, 2]]

    def setup_cache(self):
        with open("made_once", "x") as file:
            file.write("here")
        return lib.COST

    def setup(self, cost, size):
        assert os.path.exists("made_once")
        self.fresh = True

    def time_work(self, cost, size):
        print("a benchmark may print")
        assert self.fresh
        self.fresh = False
        spend(cost if size == 2 else 1)

def time_faster():
    spend(1 / lib.COST)

def time_raises():
    if lib.COST > 1:
        raise ValueError("no <b>good</b>")
    spend(1)

def time_dies():
    if lib.COST > 1:
        os.kill(os.getpid(), signal.SIGKILL)
    spend(1)

def time_hangs():
    time.sleep(1000 * (lib.COST > 1))
    spend(1)
time_hangs.timeout = 1.5

class Dropped:
    def setup(self):
        if lib.COST > 1:
            raise NotImplementedError

    def time_it(self):
        spend(1)

def track_errors():
    return int(lib.COST > 1)

def track_perplexity():
    return float("inf") if lib.COST > 1 else 5.0

def time_unordered(word):
    spend(len(word))
time_unordered.params = random.sample(["a", "bb"], 2)
"""


@pytest.fixture(scope="module")
def every_kind(tmp_path_factory):
    project = PlainProject.create(tmp_path_factory.mktemp("plain"), EVERY_KIND)
    base, head = project.commit("COST = 1.0"), project.commit("COST = 1.05", "Do 5% more")
    reports = ["-o", "results/out.xml", "-o", "results/out.md"]
    return project, project.perfpar("compare", base, head, "--run", "--json", *reports)


def rows_of(done):
    return {row["benchmark"].removeprefix("suite."): row for row in json.loads(done.stdout)["rows"]}


def test_a_plain_project_gets_a_verdict_for_every_kind_of_benchmark(every_kind):
    project, done = every_kind
    rows = rows_of(done)
    assert done.returncode == 1
    assert {name: (row["speed"], row["parity"]) for name, row in rows.items()} == {
        "Sized.time_work(1)": ("same", None),
        "Sized.time_work(2)": ("slower", None),
        "time_faster": ("faster", None),
        "time_raises": (None, "newly failing"),
        "time_dies": (None, "newly failing"),
        "time_hangs": (None, "newly failing"),
        "Dropped.time_it": (None, "no longer run"),
        "track_errors": ("slower", None),
        "track_perplexity": (None, "newly failing"),
        "time_unordered('a')": ("same", None),
        "time_unordered('bb')": ("same", None),
    }
    assert rows["Sized.time_work(2)"]["ratio"] == pytest.approx(1.05)
    assert rows["time_raises"]["message"].startswith("ValueError: no <b>good</b>")
    assert "killed by signal 9" in rows["time_dies"]["message"]
    assert "timed out" in rows["time_hangs"]["message"]

    (stored,), warnings = load_comparisons([project.folder / "results"])
    assert (stored.head.subject, len(stored.rows), warnings) == ("Do 5% more", 11, [])
    assert not list((project.folder / "results").rglob("*.json"))
    assert len(ElementTree.parse(project.folder / "results/out.xml").findall(".//error")) == 3
    assert "1.05× slower" in (project.folder / "results/out.md").read_text(encoding="utf-8")


def test_the_working_tree_is_measured_and_left_as_it_was_even_by_a_git_hook(tmp_path, monkeypatch):
    project = PlainProject.create(tmp_path)
    project.commit("COST = 1.0")
    (tmp_path / "untracked.py").write_text("COST = 2.0\n")
    (tmp_path / "lib.py").write_text("from untracked import COST\n")
    status, files = project.git("status", "--porcelain"), project.git_files()
    monkeypatch.setenv("GIT_DIR", str(tmp_path / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(tmp_path / ".git/index"))
    done = project.perfpar("compare", "HEAD", "--run")
    assert done.returncode == 1
    assert "working tree" in done.stdout and "2.00× slower" in done.stdout
    assert project.git_files() == files
    assert project.git("status", "--porcelain") == status


def test_a_benchmark_that_does_not_survive_a_fork_runs_without_one(tmp_path):
    fussy = "born = os.getpid()\ndef time_work():\n    assert os.getpid() == born\n    spend(1)\n"
    project = PlainProject.create(tmp_path, fussy)
    commit = project.commit("")
    done = project.perfpar("compare", commit, commit, "--run", "--json")
    assert (done.returncode, rows_of(done)["time_work"]["speed"]) == (0, "same")


def test_code_that_both_sides_take_from_the_working_tree_is_refused(tmp_path):
    project = PlainProject.create(tmp_path)
    suite = tmp_path / "benchmarks/suite.py"
    suite.write_text(
        suite.read_text().replace("import lib", f"sys.path[0] = {str(tmp_path)!r}\nimport lib")
    )
    base, head = project.commit("COST = 1.0"), project.commit("COST = 2.0")
    done = project.perfpar("compare", base, head, "--run")
    assert (done.returncode, "import it from the working tree" in done.stderr) == (2, True)


def test_the_head_of_a_remote_repo_is_not_taken_for_the_checkouts(tmp_path):
    project = PlainProject.create(tmp_path / "checkout")
    project.commit("COST = 1.0")
    project.git("clone", "--quiet", "--bare", ".", "../remote.git")
    remote = {"repo": (tmp_path / "remote.git").as_uri(), "dvcs": "git"}
    (project.folder / "asv.conf.json").write_text(json.dumps(CONFIG | remote))
    project.commit("COST = 2.0")
    done = project.perfpar("compare", "main", "HEAD", "--run")
    assert (done.returncode, "are the same commit" in done.stderr) == (2, True)


def test_benchmarks_that_base_cannot_import_are_owned_up_to(tmp_path):
    project = PlainProject.create(tmp_path)
    (tmp_path / "benchmarks/uses_new.py").write_text(
        "from .suite import lib\nNEW = lib.NEW\ndef track_cost():\n    return lib.COST\n"
    )
    base, head = project.commit("COST = 1.0"), project.commit("COST = NEW = 1.0")
    done = project.perfpar("compare", base, head, "--run")
    assert "on base: AttributeError" in done.stdout and "does not import on base" in done.stdout
    assert "No regression found, 1 not compared" in done.stdout


def test_nothing_measured_is_never_a_pass(tmp_path):
    project = PlainProject.create(tmp_path)
    crashing, unbuildable = project.commit("COST = None"), project.commit("", builds=False)
    for arguments, reason in [
        ([crashing, crashing], "nothing was measured"),
        ([crashing, crashing, "--bench", "absent"], "no benchmark matches 'absent'"),
        ([crashing, unbuildable], "does not build"),
    ]:
        done = project.perfpar("compare", *arguments, "--run")
        assert (done.returncode, reason in done.stderr) == (2, True), done.stderr
    assert load_comparisons([tmp_path / "results"]) == ([], [])


# A second thread makes the idle side be stopped, which is when it is hardest to get rid of.
WAITS_WHILE_TOLD = """
import hashlib, threading, time

def time_work():
    helper = threading.Thread(target=hashlib.pbkdf2_hmac, args=("sha256", b"", b"", 20000))
    helper.start()
    helper.join()
    with open(lib.LOG, "a") as log:
        log.write(f"{os.getpid()}\\n")
    while os.path.exists(lib.HOLD) and len(set(open(lib.LOG))) == 2:
        time.sleep(0.05)
    spend(1)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends workers after a SIGKILL")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_nothing_behind_and_the_next_one_waits(tmp_path, number):
    log, hold = tmp_path / "log", tmp_path / "hold"
    log.touch()
    hold.touch()
    project = PlainProject.create(tmp_path / "project", WAITS_WHILE_TOLD)
    commit = project.commit(f"LOG, HOLD = {str(log)!r}, {str(hold)!r}")
    files = project.git_files()
    with project.start("compare", commit, commit, "--run") as first:
        wait_for(lambda: len(set(log.read_text().split())) == 2, first)
        workers = psutil.Process(first.pid).children(recursive=True)
        assert psutil.STATUS_STOPPED in {worker.status() for worker in workers}
        with project.start("compare", commit, commit, "--run", "--bench", "absent") as second:
            assert "Waiting for another run" in second.stderr.readline()
            first.send_signal(number)
            assert first.wait() not in (0, 1)
            assert "Traceback" not in first.stderr.read()
            assert "no benchmark matches" in second.communicate()[1]
    assert all(is_gone(worker.pid) for worker in workers)
    assert project.git_files() == files
    assert load_comparisons([project.folder / "results"]) == ([], [])


RARELY_DEAR = """
import itertools, time
calls = itertools.count(1)

def time_work():
    time.sleep(0.003)  # so that each sample is one call
    spend(0.001 + lib.COST * (next(calls) % 10 == 0))
"""


def test_a_cost_on_a_minority_of_calls_is_found(tmp_path):
    project = PlainProject.create(tmp_path, RARELY_DEAR)
    base, head = project.commit("COST = 0"), project.commit("COST = 0.01")
    done = project.perfpar("compare", base, head, "--run", "--json")
    row = rows_of(done)["time_work"]
    assert (done.returncode, row["speed"], "minority" in row["note"]) == (1, "slower", True)
    assert row["ratio"] == pytest.approx(2, rel=0.25)


def test_a_base_that_has_moved_on_is_pointed_out_and_the_merge_base_offered(tmp_path):
    project = PlainProject.create(tmp_path)
    parted = project.commit("COST = 1.0")
    project.commit("COST = None")  # its crash ends the first comparison after one pair
    project.git("switch", "--quiet", "--create", "feature", parted)
    project.commit("COST = 1.0 # a comment")
    tips = project.perfpar("compare", "main", "HEAD", "--run")
    assert "main has moved on by 1 commit" in tips.stdout and "`main...HEAD`" in tips.stdout
    done = project.perfpar("compare", "main...HEAD", "--run", "--json")
    document = json.loads(done.stdout)
    assert (done.returncode, document["base"]["commit"], document["notes"]) == (0, parted, [])
