import perfpar
from perfpar.bundled.tokenizer import IMPLEMENTATIONS
from perfpar.suites.tokenizer import CASES

perfpar.bind(globals(), CASES, IMPLEMENTATIONS)
