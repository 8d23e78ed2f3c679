import perfpar
from perfpar.suites.tokenizer import CASES
from perfpar.suites.tokenizer.implementations import IMPLEMENTATIONS

_JUDGED_BY = "tokenizer"
perfpar.bind(globals(), CASES, IMPLEMENTATIONS)
