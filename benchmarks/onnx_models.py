import perfpar
from perfpar.suites.onnx import cases
from perfpar.suites.onnx.implementations import RUNTIMES

_JUDGED_BY = "onnx"
perfpar.bind(globals(), cases(), RUNTIMES)
