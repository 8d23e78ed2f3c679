"""The `--help` of a command that takes a suite, with only the options of the suite at hand."""

from typing import Any

from typer.core import TyperCommand

from perfpar.core.protocol import Launcher
from perfpar.core.suite import Suite
from perfpar.suites import NAMES

_SHORT_FORMS = ("url", "weights", "epsilon", "goldens", "write_goldens")  # options with a flag
_SET_BY_TIMEOUT = "reply_seconds"


def _suite(name: str) -> Suite:
    """A user's file is not run for the sake of help: it holds kernels, whatever its kind."""
    from perfpar.harness.suite import kernel_suite
    from perfpar.runner.registry import find_suite

    return find_suite(name) if name in NAMES else kernel_suite(name, [])


def _flags_left_out(suite: Suite | None) -> set[str]:
    """With no suite, all that only some of them take."""
    runs_apart = suite and isinstance(suite.adapter, Launcher)  # a server, on a device of its own
    takes = {
        "--impl": not runs_apart,
        "--device": not runs_apart,
        "--model": suite and suite.takes_model,
        "--shape": suite and suite.takes_shape,
        "--option": suite and suite.options,
        "--cmd": not suite or suite.adapter,
        "--backend": not suite
        or not (runs_apart or suite.implementations is Suite.implementations),
        **{f"--{key.replace('_', '-')}": suite and key in suite.options for key in _SHORT_FORMS},
    }
    return {flag for flag, is_taken in takes.items() if not is_taken}


class SuiteCommand(TyperCommand):
    _arguments: tuple[str, ...] = ()

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        self._arguments = tuple(args)  # help is given before the suite has been parsed
        return super().parse_args(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        name = self.make_parser(ctx).parse_args(list(self._arguments))[0].get("suite")
        suite = _suite(name) if isinstance(name, str) else None
        left_out = _flags_left_out(suite)
        self.params = [each for each in self.params if not left_out & {*each.opts}]
        super().format_options(ctx, formatter)
        flags = {flag[2:].replace("-", "_") for each in self.params for flag in each.opts}
        if not suite:
            formatter.write_paragraph()
            formatter.write_text(f"`{ctx.command_path} SUITE --help` adds that suite's options.")
        elif keys := [key for key in suite.options if key not in {*flags, _SET_BY_TIMEOUT}]:
            with formatter.section("Keys of --option"):
                formatter.write_dl([(key, suite.options[key]) for key in keys])
