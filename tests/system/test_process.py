import shutil
import subprocess
import sys
import time

import pytest

from perfpar.errors import Cause
from perfpar.system.process import Process, ProcessError
from tests.scratch import is_gone, perfpar


def shell(script, **settings):
    return Process(["sh", "-c", script], **settings)


def test_it_answers_and_can_be_paused():
    with Process(["cat"]) as process:
        process.pause()
        process.write(b"one\ntwo")
        process.resume()
        assert (process.readline(), process.read(3)) == (b"one\n", b"two")
        process.pause()
        process.write(b"!")
        with pytest.raises(ProcessError, match="timed out"), process.within(0.05):
            process.read(1)


@pytest.mark.parametrize(
    ("ending", "seconds", "cause", "words"),
    [
        ("exit 3", 60, Cause.CRASHED, "exited with status 3"),
        ("kill -SEGV $$", 60, Cause.CRASHED, "signal 11"),
        ("wait", 0.05, Cause.TIMED_OUT, "no progress for 0.05 s"),
    ],
)
def test_a_lost_process_has_a_cause_and_leaves_no_helper(ending, seconds, cause, words):
    with shell(f"sleep 600 & echo last words >&2; echo $!; {ending}") as process:
        helper = int(process.readline())
        with pytest.raises(ProcessError, match=words) as lost, process.within(seconds):
            process.write(bytes(1 << 20))  # more than the pipe holds
            process.read(1)
    assert lost.value.cause is cause
    assert str(lost.value).endswith("last words")
    assert is_gone(helper)


def test_all_output_of_a_program_that_we_do_not_talk_to_is_log():
    with shell("yes | head -c 300000; echo no such model; exit 1", log="all") as process:
        with pytest.raises(ProcessError, match=r"(?s)status 1.*no such model"):
            for _ in range(6000):
                process.check()
                time.sleep(0.01)
        assert len(process.with_log("")) < 3000


needs_setsid = pytest.mark.skipif(not shutil.which("setsid"), reason="needs setsid")
# Its parent ends at once, so that it is neither in the group nor in the tree of processes.
DAEMON = "(setsid sh -c 'echo $$; exec sleep 600' &); read _"


@needs_setsid
def test_a_helper_that_has_left_the_group_ends_too():
    with shell(DAEMON) as process:
        daemon = int(process.readline())
    assert is_gone(daemon)


@needs_setsid
def test_helpers_end_even_when_we_are_killed():
    script = (
        "import os; from perfpar.system.process import Process\n"
        f"print(int(Process(['sh', '-c', {DAEMON!r}]).readline()), flush=True)\n"
        "os.kill(os.getpid(), 9)"
    )
    assert is_gone(int(subprocess.run([sys.executable, "-c", script], capture_output=True).stdout))


@pytest.mark.slow
def test_an_interrupt_that_the_code_raises_is_its_error_with_no_traceback(tmp_path):
    (tmp_path / "kernel.py").write_text("def softmax(*_, **__): raise KeyboardInterrupt")
    done = perfpar(tmp_path, "check", "softmax", "--impl", "kernel.py:softmax", "--case", "^main$")
    assert (done.returncode, "Traceback" in done.stdout + done.stderr) == (1, False)
    assert "KeyboardInterrupt (kernel.py:1)" in done.stdout
