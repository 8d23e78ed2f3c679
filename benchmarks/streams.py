import perfpar
from perfpar.suites.streams import cases
from perfpar.suites.streams.implementations import STREAMS

_JUDGED_BY = "streams"
perfpar.bind(globals(), cases(), STREAMS)
