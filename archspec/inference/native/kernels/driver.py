"""The code that takes threads through a schedule.

A thread claims tasks one by one: its own share of a stage first, and then what the others have not yet begun. A stage
ends when its tasks are done, whoever did them, so a thread that starts late or has no core holds up nobody. Nothing is
reset between runs: a claim is the number of the run, and the count of finished tasks only grows.

The table holds the numbers of stages and tasks, the first task of each stage, the place of each task's first record,
and the records. The state holds, each in a cache line of its own, the run's number, that count, and each task's claim.
The first line also holds what a team of OpenMP's threads needs: whether its run has ended, and how many have come.
"""

import functools
from collections.abc import Callable
from typing import Any

from archspec.inference.native.ir import Function, FunctionText, Integer, IrValue
from archspec.inference.native.kernels.kernel import WORD, Kernel
from archspec.inference.native.target import LINE

CLAIMS = 2  # The lines of the state before them.
# About 0.1 ms, which covers the usual wait for a thread that is running. A waiting thread then offers its core to
# others, one of which may hold the task that it waits for.
_SPINS = 4000
_LINGER = _SPINS + 1000  # So long does a helper wait for another run, since waking it would take about as long.
_PARAMETERS = "ptr", "ptr", "ptr", "i64", "i64", "ptr"
_BARRIER = "aarch64.isb", IrValue("i32", "15")
_PAUSES: dict[str, tuple[Any, ...]] = {"x86_64": ("x86.sse2.pause",), "aarch64": _BARRIER, "arm64": _BARRIER}


@functools.cache
def driver(architecture: str) -> FunctionText:
    """`void(table, state, buffers, thread, threads, yield)`. Thread 0 starts a run, and returns when it is done."""
    f = Function(1, *_PARAMETERS)
    table, state, buffers, thread, threads, give_way = f.parameters
    finished, pause = f.at(state, LINE), _PAUSES.get(architecture)

    def word(index: Integer, base: IrValue = table) -> IrValue:
        return f.load("i64", f.at(base, index, WORD))

    def observe(pointer: IrValue) -> IrValue:
        return f.emit("i64", f"load atomic i64, {pointer} acquire, align 8")

    def wait(goes_on: Callable[[IrValue], IrValue]) -> None:
        turns = [IrValue("i64", "0")]
        with f.repeat(turns) as condition:
            condition.append(goes_on(turns[0]))
            with f.when(condition[0]):
                if pause:
                    f.intrinsic("void", *pause)
                with f.when(f.compare("icmp sgt", turns[0], _SPINS)):
                    f.emit("i32", f"call i32 {give_way.name}()")
            turns[0] = f.binary("add", turns[0], 1)

    def attempt(task: IrValue, run: IrValue) -> None:
        claim = f.at(f.at(state, CLAIMS * LINE), task, LINE)
        with f.when(f.compare("icmp slt", observe(claim), run)):
            before = f.emit("i64", f"atomicrmw max {claim}, {run} acq_rel")
            with f.when(f.compare("icmp slt", before, run)):
                start = f.at(table, word(task, records), WORD)
                end = f.at(table, word(f.binary("add", task, 1), records), WORD)
                _run_records(f, start, end, buffers)
                f.emit("i64", f"atomicrmw add {finished}, i64 1 acq_rel")

    stages, tasks, firsts = word(0), word(1), f.at(table, 2 * WORD)
    records = f.at(firsts, f.binary("add", stages, 1), WORD)
    is_leader = f.compare("icmp eq", thread, 0)
    with f.when(is_leader):
        f.emit("i64", f"atomicrmw add {state}, i64 1 acq_rel")
    with f.repeat() as again:
        run = observe(state)
        earlier = f.binary("mul", f.binary("sub", run, 1), tasks)
        with f.loop(stages) as stage:
            first, end = word(stage, firsts), word(f.binary("add", stage, 1), firsts)
            count = f.binary("sub", end, first)
            start, stop = (
                f.binary("udiv", f.binary("mul", count, f.binary("add", thread, step)), threads) for step in (0, 1)
            )
            own = f.binary("sub", stop, start)
            with f.loop(count) as turn:
                # Forwards through its own share; then backwards from its start, away from where the others work.
                back = f.binary("add", f.binary("sub", stop, turn), f.binary("sub", count, 1))
                place = f.select(
                    f.compare("icmp slt", turn, own), f.binary("add", start, turn), f.binary("urem", back, count)
                )
                attempt(f.binary("add", first, place), run)
            goal = f.binary("add", earlier, end)
            wait(lambda _: f.compare("icmp slt", observe(finished), goal))
        is_helper = f.compare("icmp ne", thread, 0)
        with f.when(is_helper):

            def lingers(turns: IrValue) -> IrValue:
                is_idle = f.binary(
                    "and", f.compare("icmp eq", observe(state), run), f.compare("icmp slt", turns, _LINGER)
                )
                return f.binary("and", is_idle, f.compare("icmp eq", observe(f.at(state, WORD)), 0))

            wait(lingers)
        again.append(f.binary("and", is_helper, f.compare("icmp ne", observe(state), run)))
    return f.source()


def _run_records(f: Function, start: IrValue, end: IrValue, buffers: IrValue) -> None:
    record = [start]
    with f.repeat(record) as condition:
        f.emit("void", f"call void {f.load('ptr', record[0]).name}({record[0]}, {buffers})")
        record[0] = f.at(record[0], f.load("i64", f.at(record[0], WORD)), WORD)
        condition.append(f.compare("icmp ult", record[0], end))


@functools.cache
def subroutine(operands: int) -> FunctionText:
    """A kernel that runs the records between two addresses, with its own operands as their buffers."""
    k = Kernel(1, operands)
    buffers = k.stack(operands * WORD)
    for index, pointer in enumerate(k.pointers):
        k.store(pointer, k.at(buffers, index * WORD))
    start, end = (k.cast("inttoptr", k.number(), "ptr") for _ in range(2))
    _run_records(k, start, end, buffers)
    return k.source()


@functools.cache
def team_member() -> FunctionText:
    """`void(words)`, for each of OpenMP's threads. The words are the driver, and each thread's arguments for it."""
    f = Function(1, "ptr")
    (words,) = f.parameters
    state = f.load("ptr", f.at(words, 2 * WORD))  # All threads get the same `state` and `threads` as thread 0.
    arrivals = f.at(state, 2 * WORD)
    thread = f.emit("i64", f"atomicrmw add {arrivals}, i64 1 acq_rel")
    threads = f.load("i64", f.at(words, 5 * WORD))
    with f.when(f.compare("icmp slt", thread, threads)):
        own = f.at(f.at(words, WORD), thread, len(_PARAMETERS) * WORD)
        arguments = [str(f.load(type, f.at(own, index * WORD))) for index, type in enumerate(_PARAMETERS)]
        f.emit("void", f"call void {f.load('ptr', words).name}({', '.join(arguments)})")
    with f.when(f.compare("icmp eq", thread, 0)):
        f.emit("void", f"store atomic i64 1, {f.at(state, WORD)} release, align 8")
    return f.source()
