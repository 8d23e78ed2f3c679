from dataclasses import replace

import perfpar
from perfpar.core.implementation import in_full_profile_except
from perfpar.suites.sampler import cases, optional_cases
from perfpar.suites.sampler import implementations as bundled

_JUDGED_BY = "sampler"
BACKENDS = [
    bundled.NUMBA,
    *in_full_profile_except("top_p|top_p_batch_1", bundled.NUMPY),
    *in_full_profile_except("top_p|top_p_batch_1", bundled.TORCH),
    *in_full_profile_except("top_p", bundled.TRITON),
    *in_full_profile_except("top_p|top_p_batch_1", bundled.TRANSFORMERS),
    bundled.MULTINOMIAL,
]
perfpar.bind(globals(), cases(), BACKENDS)
perfpar.bind(globals(), optional_cases(), replace(bundled.PENALTIES, profile="full"))
