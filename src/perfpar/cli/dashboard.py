"""`perfpar dashboard`."""

import os
import socket
import sys
import threading
import time
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from perfpar.cli.comparison_options import Results, read_history
from perfpar.cli.output import show, tell
from perfpar.errors import UsageError, require

LOOPBACK = "127.0.0.1"
_USUAL_PORTS = range(8501, 8521)


def command(
    results: Results = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="By default 8501, or the next free one.")
    ] = None,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Whoever reaches it sees the results.")
    ] = LOOPBACK,
) -> None:
    """Serve the dashboard for any asv history, until Ctrl-C."""
    require("streamlit", "plotly")
    folders = [path.expanduser().resolve() for path in results or []] or [Path.cwd()]
    # A bad path stops here, and the first page finds the cache filled.
    read_history(folders, may_be_empty=True)
    port = _free_port(host, port)
    options = [f"--server.address={host}", f"--server.port={port}", "--logger.hideWelcomeMessage=1"]
    if host not in (LOOPBACK, "localhost", "::1"):
        options.append("--server.allowedHosts=*")  # its name on the network is not known here
        tell("warning", f"anyone who can reach {host} can read these results")

    from streamlit.web import cli

    keep_streamlit_offline()
    threading.Thread(target=_announce, args=(host, port), daemon=True).start()
    with suppress(KeyboardInterrupt, typer.Abort):
        cli.main(
            ["run", str(app_path()), *options, "--", *map(str, folders)], standalone_mode=False
        )


def keep_streamlit_offline() -> None:
    """It would ask an outside service for our address when a foreign page connects.

    Its only setting against that would let every foreign page in.
    """
    from streamlit import net_util

    net_util.get_external_ip = net_util.get_internal_ip = lambda: None  # type: ignore[assignment]


def app_path() -> Path:
    package = Path(__file__).resolve().parents[1]
    in_wheel = package / "_dashboard" / "app.py"
    return in_wheel if in_wheel.exists() else package.parents[1] / "dashboard" / "app.py"


def _free_port(host: str, asked: int | None) -> int:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for port in [*_USUAL_PORTS, 0] if asked is None else [asked]:
        try:
            with socket.create_server((host, port), family=family) as server:
                return int(server.getsockname()[1])
        except OSError as error:
            reason = error
    raise UsageError(f"cannot listen on {host}, port {asked or 'any'}: {reason}")


def _announce(host: str, port: int) -> None:
    """Give the address once it answers."""
    host = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(host, host)
    while True:
        with suppress(OSError), socket.create_connection((host, port)):
            break
        time.sleep(0.1)
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    show(f"Dashboard: {url}  (Ctrl-C stops it)")
    if _has_screen():
        webbrowser.open(url)


def _has_screen() -> bool:
    if not sys.stdout.isatty() or "SSH_CONNECTION" in os.environ:
        return False
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
