"""Code for processors and systems that are not at hand. Arm's runs under qemu; the others' only compiles."""

import platform
import shutil
import subprocess

import llvmlite.binding as llvm
import numpy
import pytest
import torch

from archspec.inference.native.ir import Function, module_text
from archspec.inference.native.jit import target_machine
from archspec.inference.native.kernels.driver import CLAIMS
from archspec.inference.native.target import LINE, Target
from archspec.verification import relative_error
from tests.inference.cases import KERNEL_CASES, build
from tests.inference.guarded import contents, plan_for

ARM = Target("aarch64-unknown-linux-gnu", "neoverse-n1", "")
QUICK = ("stem", "winograd", "inverted", "attention", "resize", "shuffle")
MEMORY = 1 << 24
# Reads all memory from standard input, calls the function that its first words name, and writes it all back.
START = f"""
.global _start, memory
.macro transfer call, file
    mov x0, #\\file; ldr x1, =memory; ldr x2, ={MEMORY}; mov x8, #\\call; svc #0
.endm
_start:
    transfer 63, 0
    ldr x9, =memory; ldp x10, x0, [x9]; ldp x1, x2, [x9, #16]; ldp x3, x4, [x9, #32]; mov x5, #0; blr x10
    transfer 64, 1
    mov x0, #0; mov x8, #93; svc #0
.bss
.balign 64
memory: .skip {MEMORY}
"""


def object_code(plan, target):
    module = llvm.parse_assembly(module_text(plan.sources()))
    module.verify()
    return target_machine(target, codemodel="small").emit_object(module)


def tool(name, *arguments):
    return subprocess.run([f"aarch64-linux-gnu-{name}", *arguments], check=True, capture_output=True, text=True).stdout


def run_on_arm(plan, inputs, shapes, folder):
    (folder / "kernels.o").write_bytes(object_code(plan, ARM))
    (folder / "start.s").write_text(START)
    tool("as", folder / "start.s", "-o", folder / "start.o")
    tool("ld", folder / "start.o", folder / "kernels.o", "-o", folder / "program")
    symbols = {line.split()[2]: int(line.split()[0], 16) for line in tool("nm", folder / "program").splitlines()}
    code = {source: symbols[f"f{index}"] for index, source in enumerate(plan.sources())}
    memory = bytearray(LINE)

    def put(data):
        memory.extend(bytes(-len(memory) % LINE) + data)
        return symbols["memory"] + len(memory) - len(data)

    buffers = [put(data) for data in contents(plan, inputs, shapes)]
    arguments = plan.table(code).tobytes(), bytes((CLAIMS + plan.tasks) * LINE), numpy.array(buffers).tobytes()
    memory[:48] = numpy.array([code[plan.driver], *map(put, arguments), 0, plan.threads]).tobytes()
    (folder / "before").write_bytes(memory)
    emulator = [] if platform.machine() == "aarch64" else ["qemu-aarch64"]
    with (folder / "before").open("rb") as before, (folder / "after").open("wb") as after:
        subprocess.run([*emulator, folder / "program"], stdin=before, stdout=after, check=True, timeout=100)
    values = torch.from_numpy(numpy.fromfile(folder / "after", numpy.float32))
    (shape,), first = shapes, (buffers[len(inputs)] - symbols["memory"]) // 4
    return values[first : first + numpy.prod(shape)].view(shape)


@pytest.mark.skipif(
    not all(map(shutil.which, ["qemu-aarch64", "aarch64-linux-gnu-ld"])), reason="needs qemu-user and binutils for Arm"
)
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in KERNEL_CASES]
)
def test_arm(name, tmp_path):
    model, inputs = build(*KERNEL_CASES[name][:2])
    plan, shapes = plan_for(model, inputs, ARM, cache=1 << 15)
    assert relative_error(run_on_arm(plan, inputs, shapes, tmp_path), model(*inputs)) < 2e-5


@pytest.mark.parametrize(
    "target",
    [
        Target("arm64-apple-darwin", "apple-m1", ""),
        Target("x86_64-pc-windows-msvc", "skylake", "+avx,+avx2,+fma"),
        Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx,+avx2,+fma,+avx512f"),
    ],
    ids=lambda target: target.cpu,
)
def test_it_compiles_and_calls_no_library(target):
    plan, _ = plan_for(*build("[conv: {out: 19, kernel: 3, padding: 1}, gelu, softmax]", (17, 16, 16)), target)
    assembly = target_machine(target).emit_assembly(llvm.parse_assembly(module_text(plan.sources())))
    calls = [line.split()[:2] for line in assembly.splitlines() if line.split()[:1] in (["bl"], ["blr"], ["callq"])]
    assert calls
    assert all(instruction == "blr" or callee.startswith("*") for instruction, callee in calls)


def test_a_large_frame_on_windows_calls_the_systems_own_probe():
    function = Function(8, "ptr")
    function.store(function.stack(5000), function.parameters[0])
    windows = target_machine(Target("x86_64-pc-windows-msvc", "skylake", "+avx"), jit=True)
    assembly = windows.emit_assembly(llvm.parse_assembly(module_text([function.source()])))
    assert "__chkstk" in assembly and "inline-asm" not in assembly
