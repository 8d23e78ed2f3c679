"""A fork from before the code under test was imported, so that it cannot patch what runs there.

A reference may be any closure, which no other process could import. But a fork has all that was
`known` when it was made, and a call names such an object by its address.
"""

import ctypes
import io
import os
import pickle
import re
import select
import signal
import socket
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from perfpar.core.context import call_here
from perfpar.errors import Cause, Stopped

_FRAMES = "frames_in_the_fork"
# How torch, CuPy and the driver refuse a fork of a process that has started the driver, and how
# torch refuses one after a backward pass on a machine with a GPU.
_NOT_IN_A_FORK = re.compile(
    r"(?i)re-initialize CUDA|CUDA.*initializ(ation|ed)|autograd's threading"
)
_BUFFER_BYTES = 1 << 22
_known: dict[int, Any] = {}
_NUMPY = {name: value for name, value in vars(np).items() if callable(value)}


@contextmanager
def with_numpy_as_it_was() -> Iterator[None]:
    """For what the judge does in this process: the functions that were patched are put back."""
    now = vars(np)
    patched = {name: now.get(name) for name, own in _NUMPY.items() if now.get(name) is not own}
    now.update({name: _NUMPY[name] for name in patched})
    try:
        yield
    finally:
        now.update(patched)


def make_known(objects: Iterable[Any]) -> None:
    _known.update({id(each): each for each in objects if each is not None})


def forget(objects: Iterable[Any]) -> None:
    for each in objects:
        _known.pop(id(each), None)


def frames_of(error: BaseException) -> list[traceback.FrameSummary]:
    """Its traceback, which may go on in the fork."""
    there = [traceback.FrameSummary(*each) for each in vars(error).get(_FRAMES, ())]
    return [*traceback.extract_tb(error.__traceback__), *there]


class _Channel:
    """Arrays travel beside the pickle, which spares two copies of each."""

    def __init__(self, end: socket.socket, shared: dict[int, Any]) -> None:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        self.end, self._incoming = end, end.makefile("rb")

        class Pickler(pickle.Pickler):
            def persistent_id(self, each: Any) -> int | None:
                return id(each) if id(each) in shared else None

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, address: int) -> Any:
                return shared[address]

        self._pickler, self._unpickler = Pickler, Unpickler

    def packed(self, value: Any) -> list[Any]:
        buffers, stream = list[pickle.PickleBuffer](), io.BytesIO()
        self._pickler(stream, 5, buffer_callback=buffers.append).dump(value)
        parts = [each.raw() for each in buffers]
        return [pickle.dumps((stream.getvalue(), [each.nbytes for each in parts])), *parts]

    def send(self, parts: list[Any]) -> None:
        for part in parts:
            self.end.sendall(part)

    def receive(self) -> Callable[[], Any]:
        """Reads a message whole, and gives what unpacks it."""
        body, sizes = pickle.load(self._incoming)
        buffers = [np.empty(size, np.uint8).data for size in sizes]
        if sum(map(self._incoming.readinto, buffers)) < sum(sizes):
            raise EOFError
        return self._unpickler(io.BytesIO(body), buffers=buffers).load

    def close(self) -> None:
        self._incoming.close()
        self.end.close()


def _portable(error: BaseException) -> BaseException:
    """Our side may lack its class, or be unable to make one."""
    frames = [(each.filename, each.lineno, each.name) for each in frames_of(error)]
    if not type(error).__module__.startswith(("builtins", "perfpar.")):
        base = next(each for each in type(error).__mro__ if each.__module__ == "builtins")
        error = base(f"{type(error).__name__}: {error}")
    vars(error)[_FRAMES] = frames
    return error


def _serve(channel: _Channel) -> None:
    with suppress(EOFError, OSError):
        while True:
            unpack = channel.receive()
            try:
                function, arguments = unpack()
                result = function(*arguments)
            except BaseException as error:
                reply = channel.packed(("raised", _portable(error)))
            else:
                try:
                    reply = channel.packed(("returned", result))
                except (pickle.PicklingError, AttributeError, TypeError):
                    reply = channel.packed(("stays", None))
            channel.send(reply)
            unpack = arguments = result = reply = None  # type: ignore[assignment]


class _Fork:
    def __init__(self) -> None:
        ours, its = socket.socketpair()
        self.shared = dict(_known)
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            child = os.fork()
        if not child:
            try:
                ours.close()
                if not os.fork():  # as no child of ours, it is not taken for a part of the kernel
                    self._become_the_server(its)
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        its.close()
        self.channel = _Channel(ours, self.shared)

    def _become_the_server(self, end: socket.socket) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        # Whoever reads our pipes must see them close when we die. Open files stay, as data may.
        for link in list(Path("/proc/self/fd").iterdir()):
            with suppress(OSError):
                is_pipe = str(link.readlink()).startswith(("pipe:", "socket:"))
                if is_pipe and int(link.name) not in (2, end.fileno()):
                    os.dup2(2, int(link.name))
        # On a new thread, since OpenMP would wait for those that this one had before the fork.
        threading.Thread(target=_serve, args=[_Channel(end, self.shared)], daemon=True).start()
        closing = select.poll()
        closing.register(end, select.POLLRDHUP)
        closing.poll()

    def call(self, function: Callable[..., Any], /, *arguments: Any) -> Any:
        """What cannot be pickled, or what a library refuses to do in a fork, is done here."""
        try:
            request = self.channel.packed((function, arguments))
        except (pickle.PicklingError, AttributeError, TypeError):
            return function(*arguments)
        try:
            self.channel.send(request)
            outcome, value = self.channel.receive()()
        except (EOFError, OSError, pickle.UnpicklingError):
            message = "the process of the reference died, perhaps for lack of memory"
            raise Stopped(message, Cause.REFERENCE) from None
        if outcome == "raised" and not _NOT_IN_A_FORK.search(str(value)):
            raise value
        return value if outcome == "returned" else function(*arguments)


_forks: list[_Fork] = []


def _trim_heap() -> None:
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def return_freed_memory() -> None:
    """Here and in the fork, which would otherwise hold on to that of its largest reference."""
    _trim_heap()
    for fork in _forks:
        with suppress(Stopped):
            fork.call(_trim_heap)


def untouched(objects: Iterable[Any]) -> Callable[..., Any]:
    """A way to call a function in the earliest fork that has these objects. Only Linux has one."""
    if sys.platform != "linux":
        return call_here
    make_known(objects := [each for each in objects if each is not None])
    if not (_forks and all(id(each) in _forks[0].shared for each in objects)):
        while _forks:
            _forks.pop().channel.close()
        _forks.append(_Fork())
    return _forks[0].call
