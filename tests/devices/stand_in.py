"""The stand-in driver, for the test that builds it and for the process that has it loaded."""

import ctypes
import os
import subprocess
from functools import cache
from pathlib import Path

import numpy as np

LAUNCH = 30e-6  # the host's time for one kernel
CURRENT, SIDE = 1, 3  # streams
ILLEGAL_ADDRESS, MISALIGNED_ADDRESS = 700, 716


def build(folder):
    """Gives the variables with which a new process loads it."""
    source = Path(__file__).with_name("stand_in_driver.c")
    flags = ["-shared", "-fPIC", "-Wall", "-Werror", "-Wl,-soname,libcuda.so.1"]
    subprocess.run(["cc", *flags, source, "-o", Path(folder, "libcuda.so.1")], check=True)
    folders = filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")])
    return {"LD_LIBRARY_PATH": os.pathsep.join(folders), "STAND_IN_GPUS": "2"}


@cache
def driver():
    library = ctypes.CDLL("libcuda.so.1")
    library.stand_in_launch.argtypes = [ctypes.c_double, ctypes.c_double, ctypes.c_size_t]
    library.stand_in_work_on_host.argtypes = [ctypes.c_double]
    library.stand_in_work_on_host.restype = ctypes.c_double
    return library


def _checked(status):
    if status:
        raise RuntimeError("CUDA error: " + ("initialization error" if status == 3 else "failed"))


def is_available():
    """As `torch.cuda.is_available()`, it starts the driver."""
    return not driver().cuInit(0)


def start():
    _checked(driver().cuInit(0))


def launch(seconds, stream=CURRENT, when_warm=None):
    _checked(driver().stand_in_launch(seconds, when_warm or seconds, stream))


def wait():
    _checked(driver().cuCtxSynchronize())


def work_on_host(seconds=0.0):
    """Gives the host's clock."""
    return driver().stand_in_work_on_host(seconds)


def crash(status=ILLEGAL_ADDRESS):
    """It shows at the next wait."""
    driver().stand_in_fault(status)


class OnDevice:
    def __init__(self, values, kind=2, index=0):
        self._values, self.__dlpack_device__ = values, lambda: (kind, index)

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self._values)
