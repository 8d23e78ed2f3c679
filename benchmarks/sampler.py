import perfpar
from perfpar.bundled.sampler import KERNELS, MULTINOMIAL, TRANSFORMERS
from perfpar.suites.sampler import cases

perfpar.bind(globals(), cases(), [*KERNELS, TRANSFORMERS, MULTINOMIAL])
