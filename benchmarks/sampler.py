import perfpar
from perfpar.bundled import sampler as bundled
from perfpar.bundled.sampling_profiles import in_full_only_but
from perfpar.suites.sampler import cases

BACKENDS = [
    bundled.NUMBA,
    *in_full_only_but("top_p|top_p_batch_1", bundled.NUMPY),
    *in_full_only_but("top_p|top_p_batch_1", bundled.TORCH),
    *in_full_only_but("top_p", bundled.TRITON),
    *in_full_only_but("top_p|top_p_batch_1", bundled.TRANSFORMERS),
    bundled.MULTINOMIAL,
]
perfpar.bind(globals(), cases(), BACKENDS)
