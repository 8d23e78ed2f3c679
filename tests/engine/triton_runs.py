"""Runs in a process of its own, since Triton chooses its interpreter when it is imported."""

import os
from dataclasses import replace

import numpy as np

from perfpar.core.context import Context
from perfpar.harness.calls import KernelCall
from perfpar.harness.comparing import compare
from perfpar.harness.drawing import Drawer
from perfpar.suites import sampler, softmax
from perfpar.suites.sampler import draws, rows
from perfpar.suites.softmax.kernel import kernel_of


def set_variable(name, value):
    os.environ[name] = value


def softmax_verdicts():
    """Every kind of input that the suite has, with few enough beams for the interpreter."""
    from perfpar.engine.softmax_triton import softmax as kernel

    def verdict(number, recipe):
        sizes = {"batch": 4, "beams": 2, "vocab": 8300}
        small = replace(recipe, **{n: min(getattr(recipe, n), most) for n, most in sizes.items()})
        declared, context = kernel_of([small]), Context(kernel, softmax.DTYPES[number % 2])
        call = KernelCall(draw := Drawer(declared, context).draw(declared.shapes[0]), np.nan)
        got = call.outputs(draw.answer.outputs)
        return call.damage() or compare(got, draw)

    recipes = (recipe for each in softmax.RECIPES.values() for recipe in each)
    return [verdict(*numbered) for numbered in enumerate(recipes)]


def ids_of_triton_and_numba():
    from perfpar.engine import sampler_numba, sampler_triton

    batches = [[row] for row in rows.filters("float32") + rows.tied_at_rank_k("float16")]
    batches += [rows.mixed(4201, dtype)[:8] for dtype in sampler.DTYPES]
    ids = {sampler_triton.sample: [], sampler_numba.sample: []}
    for number, batch in enumerate(batches):
        seeds = np.random.default_rng(number).integers(0, 2**64, len(batch), np.uint64)
        for sample, drawn in ids.items():
            drawn += draws.SamplerUnderTest(Context(sample)).draw(batch, seeds).tolist()
    return list(ids.values())


def assembly_for_a_gpu():
    """Compile each kernel down to machine code for Ampere, which needs no GPU."""
    import triton
    from triton.backends.compiler import GPUTarget

    from perfpar.engine.sampler_triton import _row
    from perfpar.engine.softmax_triton import _beam

    def compiled(kernel, types, **constants):
        types = iter(types.split())
        signature = {n: "constexpr" if n in constants else next(types) for n in kernel.arg_names}
        source = triton.compiler.ASTSource(kernel, signature, constants)
        return triton.compile(source, GPUTarget("cuda", 80, 32), {"num_warps": 8}).asm["cubin"]

    by_slot = "*i64 *i1 *i64 *i64 i32 i32 i32"
    bare = {"entropy": None, "bias": None, "temperature": None, "BLOCK": 8}
    return [
        compiled(
            _beam, f"*fp16 *fp16 *fp32 *fp16 *fp32 {by_slot}", AT_END=1.0, MASKED=0.0, BLOCK=4096
        ),
        compiled(_beam, f"*fp32 *fp32 {by_slot}", AT_END=3e38, MASKED=-3e38, **bare),
        compiled(_row, "*fp16 *fp32 *i64 *fp32 *fp32 *i64 *i64 i32", BLOCK=4096),
    ]
