import perfpar
from perfpar.bundled.decoder import TRACKED
from perfpar.suites.decoder import cases

perfpar.bind(globals(), cases(), TRACKED)
