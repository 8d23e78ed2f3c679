import perfpar
from perfpar.suites.decoder import cases
from perfpar.suites.decoder.implementations import TRACKED

_JUDGED_BY = "decoder"
perfpar.bind(globals(), cases(), TRACKED)
