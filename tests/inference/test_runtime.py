"""The native engine among threads and processes, and what it keeps between calls."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import pytest
import torch

import archspec
from archspec.inference import optimize
from archspec.inference.engines import native
from archspec.inference.native import runtime
from archspec.inference.program import program_of
from archspec.verification import relative_error
from tests.inference.cases import build

pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "error:.*runs untuned")

LAYERS = "[conv: {out: 32, kernel: 3, padding: 1}, relu, max_pool: 2, conv: {out: 48, kernel: 1}, se]"


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def runs(monkeypatch):
    """The number of threads in each run of generated code."""
    seen, call = [], runtime.Executable.__call__
    monkeypatch.setattr(
        runtime.Executable, "__call__", lambda self, *rest: seen.append(self.threads) or call(self, *rest)
    )
    return seen


@pytest.fixture(scope="module")
def case():
    model, (x,) = build(LAYERS, (16, 48, 40), batch=1)
    return model, x, optimize(model, x)


def test_it_follows_torchs_thread_count(case, set_threads, runs):
    model, x, fast = case
    for count in (1, 3, 2):
        set_threads(count)
        assert relative_error(fast(x), model(x)) < 1e-5
    assert runs == [1, 3, 2]


def test_a_signal_with_long_silences_stays_native_and_keeps_its_quiet_digits(runs):
    model, (x,) = build("[conv: {out: 64, kernel: 5, bias: false}]", (64, 400), batch=1)
    fast = optimize(model, x)
    x[..., 101:] *= 1e-6
    runs.clear()
    assert relative_error(fast(x)[..., 101:], model(x)[..., 101:]) < 1e-5
    assert runs


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_forked_child_starts_helpers_of_its_own(case, set_threads):
    _, x, fast = case
    set_threads(3)
    expected = fast(x).numpy()
    if (child := os.fork()) == 0:
        try:
            signal.alarm(60)
            is_right = all((fast(x).numpy() == expected).all() for _ in range(20))
            os._exit(not (is_right and len(runtime._helpers(os.getpid()).ids) == 2))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert (fast(x).numpy() == expected).all()


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_child_can_compile_though_another_thread_was_compiling(set_threads):
    set_threads(1)
    (model, (x,)), has_begun = build("[relu]"), threading.Event()

    def compile_slowly():
        with native._planning(), llvm.ffi.lib._lock:
            has_begun.set()
            time.sleep(0.2)

    threading.Thread(target=compile_slowly).start()
    has_begun.wait()
    if (child := os.fork()) == 0:
        try:
            signal.alarm(20)
            os._exit(not torch.equal(optimize(model, x)(x), x.relu()))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="newer torch has no tracer")
def test_a_trace_records_the_work(case):
    model, x, fast = case
    traced = torch.jit.trace(lambda x: fast(x), x, check_trace=False)
    assert relative_error(traced(-x), model(-x)) < 1e-5


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork, and GNU's interface to OpenMP")
def test_between_torchs_ops_it_borrows_torchs_threads_but_not_after_a_fork(set_threads, monkeypatch):
    teams, parallel = [], runtime.openmp()
    monkeypatch.setattr(runtime, "openmp", lambda: lambda *call: teams.append(call[2]) or parallel(*call))
    set_threads(3)
    model, (x,) = build(f"{LAYERS[:-1]}, global_avg_pool, formula: sin(x)]", (8, 48, 40), batch=1)
    fast = optimize(model, x)
    expected = fast(x)
    assert relative_error(expected, model(x)) < 1e-5 and set(teams) == {3}
    with ThreadPoolExecutor(2) as pool:
        torch.testing.assert_close(list(pool.map(fast, [x] * 10)), [expected] * 10, rtol=0, atol=0)
    set_threads(50)  # More than it has tasks for.
    assert relative_error(fast(x), expected) < 1e-5
    set_threads(3)
    if (child := os.fork()) == 0:
        try:
            signal.alarm(60)
            os._exit(not (fast(x).numpy() == expected.numpy()).all())
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.skipif(sys.platform != "linux", reason="needs affinities")
def test_helpers_keep_off_the_callers_core_unless_it_is_the_only_one(monkeypatch):
    allowed, helpers = os.sched_getaffinity(0), runtime._Helpers()
    for core in sorted(allowed)[:2]:
        monkeypatch.setattr(runtime, "_current_core", lambda core=core: lambda: core)
        helpers.prepare(2)
        assert [os.sched_getaffinity(id) for id in helpers.ids] == [allowed - {core} or allowed] * 2
    assert os.sched_getaffinity(0) == allowed


BOUND = """
import os, torch
from archspec.inference import optimize
from archspec.inference.native import runtime
from tests.inference.cases import build

model, (x,) = build("[conv: {out: 32, kernel: 3}]", (16, 48, 40), batch=1)
fast = optimize(model, x)
teams, parallel = [], runtime.openmp()
runtime.openmp = lambda: lambda *call: teams.append(call[2]) or parallel(*call)
torch.testing.assert_close(fast(x), model(x), rtol=1e-4, atol=1e-4)
print(teams, len(runtime._helpers(os.getpid()).ids))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs GNU's interface to OpenMP")
def test_where_openmp_binds_threads_it_runs_in_those():
    """The main thread is then tied to one core, and so would be any helper that it started."""
    environment = os.environ | {"OMP_PROC_BIND": "true", "OMP_NUM_THREADS": "2", "MKL_DYNAMIC": "false"}
    done = subprocess.run([sys.executable, "-c", BOUND], env=environment, capture_output=True, text=True, check=True)
    assert done.stdout == "[2] 0\n"


def test_more_callers_and_threads_than_cores_give_the_same_bits(case, monkeypatch):
    _, x, fast = case
    monkeypatch.setattr(torch, "get_num_threads", lambda: 7)
    inputs = [x + shift for shift in range(5)]
    expected = [fast(each) for each in inputs]
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(fast, inputs * 20)), expected * 20, rtol=0, atol=0)


def test_many_threads_form_teams_that_take_whole_passes(monkeypatch, runs):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 13)
    monkeypatch.setattr(native, "_samples_per_thread", lambda program: 1)
    model, (x,) = build(LAYERS, (16, 48, 40), batch=35)
    fast = optimize(model, x[:1])
    for _ in range(3):
        runs.clear()
        assert relative_error(fast(x), model(x)) < 1e-5
    assert runs[:6] == [4] * 6 and len(runs) == 6 + 2 + 2


def test_a_helpers_failure_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        runtime.side_by_side([lambda: None, lambda: 1 / 0] * 4, 3, 3)


def test_all_batches_share_a_few_plans(monkeypatch, set_threads):
    set_threads(1)
    plans, plan = [], native.NativePlan
    monkeypatch.setattr(native, "NativePlan", lambda *arguments: plans.append(arguments[1]) or plan(*arguments))
    model, (x,) = build("[linear: 3]", (5,), batch=20)
    fast = optimize(model, x[:7])
    for batch in range(1, 21):
        torch.testing.assert_close(fast(x[:batch]), model(x[:batch]))
    assert plans == [7, 1, 2, 4, 8, 16]


def test_a_size_is_compiled_once_that_pays_and_only_a_few_are_kept(monkeypatch, runs):
    monkeypatch.setattr(native, "_MOST_COMPILED", 2)
    # The number of channels after the rearrangement follows the size.
    model, _ = build("[rearrange: c h w -> (c h) w, scale: {by: 2, shift: 1}]", (4, 3, 5), batch=1)
    segment = native.Segment(program_of(model), 1, {}, native.Library(native.target.host()))

    def is_native(height):
        runs.clear()
        x = torch.randn(1, 4, height, 5)
        torch.testing.assert_close(segment(x)[0], model(x))
        return bool(runs)

    segment._compile_seconds = 1e6
    assert [is_native(height) for height in (3, 20, 20)] == [True, False, False]
    segment._compile_seconds = 0
    assert [is_native(height) for height in (20, 20, 7, 8, 7, 20, 3)] == [False, True, False, False, True, False, True]


@pytest.mark.parametrize("in_bfloat16", [False, True])
def test_a_packed_weight_is_the_only_copy(in_bfloat16):
    layers = "[conv: {out: 40, kernel: 3, padding: 1}, conv: {out: 6, kernel: [2, 3], groups: 2}, flatten, linear: 5]"
    model, inputs = build(layers, (32, 24, 24))
    program = native.replace(program_of(model).copied(torch.float32, model.parameters()), in_bfloat16=in_bfloat16)
    owners = [weights for weights in program.weights if weights]
    plain = [weakref.ref(weights["weight"]) for weights in owners]
    native.build_native(program, inputs)
    gc.collect()
    assert [reference() for reference in plain] == [None] * 3
    for weights, layer in zip(owners, (model.conv, model.conv_2, model.linear), strict=True):
        assert relative_error(weights["weight"], layer.weight) < (4e-3 if in_bfloat16 else 5e-7)


def test_torchs_defaults_do_not_reach_its_buffers():
    model, (x,) = build("[conv: {out: 32, kernel: 3, padding: 1}, avg_pool: 3, upsample: 2]", (32, 24, 24))
    torch.set_default_dtype(torch.float16)
    try:
        with torch.device("meta"):
            result = optimize(model, x)(x)
    finally:
        torch.set_default_dtype(torch.float32)
    assert relative_error(result, model(x)) < 1e-5


@pytest.mark.parametrize(
    "layer", ["global_avg_pool", "group_norm: 4", """formula: 'einsum("c i, d i -> c d", x, x)'"""]
)
def test_a_long_signal_that_is_mostly_silence(layer):
    model, (x,) = build(f"[conv: {{out: 4, kernel: 3}}, {layer}]", (1, 100_000), batch=1)
    fast = optimize(model, x)
    x[..., 1000:] = 0
    assert fast.engine == "native" and relative_error(fast(x), model(x)) < 1e-4


def test_kernels_that_several_threads_compile_give_the_models_result(monkeypatch, set_threads):
    monkeypatch.setattr("archspec.inference.native.jit._LEAST_SHARE", 1)
    set_threads(3)
    layers = "{conv_bn: {out: $width, kernel: 3}, for: {width: [8, 24]}}, max_pool: 2, flatten, linear: 3"
    model = archspec.loads(f"input: [3, 8, 8]\nlayers: [{layers}]").compile("cpu").eval()
    x = torch.randn(1, 3, 8, 8)
    fast = optimize(model, x)
    assert fast.engine == "native"
    assert relative_error(fast(x), model(x)) < 1e-5
