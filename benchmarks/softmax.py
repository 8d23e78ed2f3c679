import perfpar
from perfpar.core.implementation import in_full_profile_except
from perfpar.suites.softmax import cases, copy_case
from perfpar.suites.softmax import implementations as bundled

_JUDGED_BY = "softmax"
BACKENDS = [
    bundled.NUMBA,
    *in_full_profile_except("main|unfinished", bundled.NUMPY),
    *in_full_profile_except("main|unfinished", bundled.TORCH),
    *in_full_profile_except("main|unfinished", bundled.ONNX_RUNTIME),
    *in_full_profile_except("main|unfinished", bundled.TRITON),
    bundled.TORCH_COMPILE,
]
perfpar.bind(globals(), cases(), BACKENDS)
perfpar.bind(globals(), [copy_case()], [bundled.PLAIN_COPY])
