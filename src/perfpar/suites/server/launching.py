"""Reaching a server: one that runs at an address, or one that is started from a command."""

import atexit
import os
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from perfpar.errors import Cause, UsageError
from perfpar.suites.server.api_key import NO_KEY, ApiKey
from perfpar.suites.server.client import Busy, Client, ServerError
from perfpar.system.process import Process, ProcessError

PORT = "{port}"
_START_SECONDS = 600.0  # large models are slow to load, and engines compile them first
_SECONDS_BETWEEN_TRIES = 0.05
_SECONDS_TO_DIE = 0.3
_USUAL_KEY = "OPENAI_API_KEY"  # not sent unless it is named, but the server inherits it


@dataclass(eq=False)
class Address:
    """A server that someone else has started."""

    url: str
    seconds: float | None = None

    def __call__(self, key: ApiKey) -> Client:
        return Client(self.url, self.seconds, key)

    def check(self) -> None:
        pass


@dataclass(eq=False)
class Program:
    """A server that is started when it is first needed, and again if it has died since."""

    arguments: Sequence[str]
    folder: Path
    seconds: float | None
    _key: ApiKey = NO_KEY
    _process: Process | None = None
    _url: str = ""
    _failed_start: ProcessError | None = None

    def __call__(self, key: ApiKey) -> Client:
        self._key = key
        if self._failed_start:
            raise self._failed_start
        with suppress(ProcessError):
            if self._process:
                self._process.check()
                return Client(self._url, self.seconds, key)
        try:
            self._start()
        except ProcessError as error:
            self.stop()
            self._failed_start = self._redacted(error)
            raise self._failed_start from None
        return Client(self._url, self.seconds, key)

    def _redacted(self, error: ProcessError) -> ProcessError:
        inherited = ApiKey(_USUAL_KEY, os.environ.get(_USUAL_KEY, "").strip())
        return ProcessError(inherited.redact(self._key.redact(f"the server {error}")), error.cause)

    def _start(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as reserved:
            port = str(reserved.getsockname()[1])
        arguments = [word.replace(PORT, port) for word in self.arguments]
        self._process = process = Process(arguments, folder=self.folder, log="all")
        self._url = url = f"http://127.0.0.1:{port}/v1"
        allowed = self.seconds or _START_SECONDS
        deadline, knocking = time.monotonic() + allowed, Client(url, 1.0, self._key)
        while not _answers(knocking):
            process.check()
            if time.monotonic() > deadline:
                message = f"did not answer at {url} within {allowed:g} s"
                raise ProcessError(process.with_log(message), Cause.TIMED_OUT)
            time.sleep(_SECONDS_BETWEEN_TRIES)

    def check(self) -> None:
        """After a request has failed: raise, with the server's last output, if it has died."""
        if self._process:
            time.sleep(_SECONDS_TO_DIE)
            try:
                self._process.check()
            except ProcessError as error:
                raise self._redacted(error) from None

    def stop(self) -> None:
        if self._process:
            self._process.stop()


def _answers(client: Client) -> bool:
    try:
        client.models(retries=0)
    except ServerError as error:
        return not isinstance(error, Busy) and error.cause is None
    return True


# One server at a time, which all of its cases share: two may not fit on a device.
_current: list[Program] = []


def launch(arguments: Sequence[str], folder: Path, seconds: float | None) -> Program:
    if not any(PORT in word for word in arguments):
        raise UsageError(f"the server's command needs {PORT}, where the port to listen on goes")
    if not (_current and _current[0].arguments is arguments):
        stop_server()
        _current.append(Program(arguments, folder, seconds))
    return _current[0]


@atexit.register
def stop_server() -> None:
    while _current:
        _current.pop().stop()
