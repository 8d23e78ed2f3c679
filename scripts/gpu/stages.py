"""What `make gpu` tries, in stages, with the most telling first in each."""

from scripts.gpu import parts
from scripts.gpu.parts import NOT_HUGE, SPECIMENS, Expectation, all_pass, check, in_process
from scripts.gpu.running import Part, Results, Runner, Stage

_NORM, _DOUBLING, _CONVOLUTION = (
    SPECIMENS / name for name in ("norm.py", "doubling.py", "convolution.py")
)
_HUGE = "with more than 2³¹ elements"


def _all_fail(results: Results) -> bool:
    return all(each["status"] == "FAIL" for each in results)


def _crashes_at_1025_alone(results: Results) -> bool:
    in_float32, in_float16 = results
    crash = in_float32["cause"], in_float32["evidence"].get("shape")
    return crash == ("crashed", {"n": 1025}) and in_float16["status"] == "PASS"


def _passes_huge(results: Results) -> bool:
    return all_pass(results) and not any("2³¹" in each["message"] for each in results)


def _fails_huge(results: Results) -> bool:
    probes = (each["evidence"].get("smallest_failure", {}).get("probe") for each in results)
    return all(probe == _HUGE for probe in probes)


def _suite(name: str, *arguments: str) -> Part:
    shown = " ".join(each for each in arguments if each != NOT_HUGE)
    return check(name, f"`check {shown}`", *arguments)


def _decoder(dtype: str, *more: str) -> Part:
    return _suite(f"decoder_{dtype}", "decoder", "--model=small", f"--dtype={dtype}", *more)


def _kernels(dtype: str) -> Part:
    return _suite(f"kernels_{dtype}", "kernels", f"--dtype={dtype}", NOT_HUGE)


def _gradients(name: str, impl: str, expected: Expectation) -> Part:
    arguments = f"{_NORM}:case", f"--impl={_NORM}:{impl}", NOT_HUGE
    tried = f"a norm's gradients: `{impl}`"
    return check(name, tried, *arguments, expected=expected, needs=Runner.require_torch)


def _module(name: str, change: str, expected: Expectation) -> Part:
    arguments = "module", f"--model={_CONVOLUTION}:Model", f"--impl={_CONVOLUTION}:{change}"
    tried = f"`check module`: `{change}`"
    return check(name, tried, *arguments, expected=expected, needs=Runner.require_torch)


def _crash() -> Part:
    arguments = f"{_DOUBLING}:case", f"--impl={_DOUBLING}:strays_at_1025", NOT_HUGE
    tried, expected = "an illegal address at n = 1,025 in float32", _crashes_at_1025_alone
    return check("crash", tried, *arguments, expected=expected, needs=Runner.require_gpu)


def _huge(name: str, kernel: str, expected: Expectation, *arguments: str) -> Part:
    tried, arguments = f"{kernel}, {_HUGE}", (*arguments, "--dtype=float16")
    return check(name, tried, *arguments, expected=expected, needs=Runner.require_gpu)


def _huge_in_triton(name: str, impl: str, expected: Expectation) -> Part:
    arguments = f"{_DOUBLING}:case", f"--impl={_DOUBLING}:{impl}", "--shape=n=1024"
    return _huge(name, f"a Triton kernel, `{impl}`", expected, *arguments)


_TIMER = [
    in_process("known_lengths", "the timer on known lengths", Runner.require_driver),
    in_process("under_torch", "the timer on torch's kernels", Runner.require_gpu),
    parts.PEAKS,
]
_VERDICTS = [
    _crash(),
    parts.RUN,
    _suite("softmax", "softmax"),
    _suite("sampler", "sampler"),
    check("kernelbench", "a KernelBench convolution, by itself", _CONVOLUTION, NOT_HUGE),
    _gradients("gradients", "fused", all_pass),
    _gradients("wrong_gradients", "with_a_wrong_gradient", _all_fail),
    *map(_decoder, ("bfloat16", "int4_bf16", "float32", "float16")),
    *map(_kernels, ("bfloat16", "float32", "float16")),
    in_process("assertions", "`assert_kernel`", Runner.require_torch),
    _module("module", "in_channels_last", all_pass),
    _module("wrong_module", "with_another_activation", _all_fail),
    check("definition", "a definition, by itself", SPECIMENS / "definition", NOT_HUGE),
    parts.TESTS,
    _suite("onnx", "onnx", "--case=^(?!minilm)"),  # that one must be downloaded
    _decoder("int4", "--backend=onnxruntime"),
    _suite("streams", "streams"),
    parts.SECOND_GPU,
]
_TIMED_OR_HUGE = [
    parts.bench("softmax", "float16", "main|unfinished"),
    parts.bench("sampler", "float32", "temperature|top_p"),
    parts.MATMUL,
    _huge_in_triton("wrong_huge", "with_32_bit_offsets", _fails_huge),
    _huge_in_triton("huge", "right", _passes_huge),
    _huge("huge_norm", "torch's `rms_norm`", _passes_huge, "kernels", "--case=rms_norm"),
]
STAGES = [
    Stage(0.15, _TIMER),
    Stage(0.65, _VERDICTS, side_by_side=True),
    Stage(1.0, _TIMED_OR_HUGE),
]
