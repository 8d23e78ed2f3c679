import perfpar
from perfpar.bundled.onnx import RUNTIMES
from perfpar.suites.onnx import cases

perfpar.bind(globals(), cases(), RUNTIMES)
