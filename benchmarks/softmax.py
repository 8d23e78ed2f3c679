import perfpar
from perfpar.bundled import softmax as bundled
from perfpar.bundled.sampling_profiles import in_full_only_but
from perfpar.suites.softmax import cases, copy_case

BACKENDS = [
    bundled.NUMBA,
    *in_full_only_but("main|unfinished", bundled.NUMPY),
    *in_full_only_but("main|unfinished", bundled.TORCH),
    *in_full_only_but("main|unfinished", bundled.ONNX_RUNTIME),
    *in_full_only_but("main|unfinished", bundled.TRITON),
    bundled.TORCH_COMPILE,
]
perfpar.bind(globals(), cases(), BACKENDS)
perfpar.bind(globals(), [copy_case()], [bundled.PLAIN_COPY])
