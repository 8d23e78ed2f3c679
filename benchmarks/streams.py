import perfpar
from perfpar.bundled.sampler import STREAMS
from perfpar.suites.streams import cases

perfpar.bind(globals(), cases(), STREAMS)
