import perfpar
from perfpar.bundled.softmax import KERNELS
from perfpar.suites.softmax import cases

perfpar.bind(globals(), cases(), KERNELS)
