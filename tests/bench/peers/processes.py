"""Keeps GPU work in child processes, so that a crash, a hang or a dead context loses one step."""

import multiprocessing
import os
import time
import traceback

import torch

from tests.bench.peers.steps import Outcome, Step, compile_kernels
from tests.bench.peers.timing import CaptureError, use_side_stream

# Children fork from a server that has imported PyTorch but never touched CUDA.
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([__name__, "triton.language"])


def supervise(make_steps, contender, cells, *, seconds, step_seconds, start=use_side_stream):
    """Yields (step, outcome) for make_steps(contender, cells), replacing the process when needed.

    A route that fails is not tried again in that mode at that vocabulary. A failure outside any
    step, or the end of `seconds`, is reported with no cell and ends the work.
    """
    deadline = time.monotonic() + seconds
    whole = Step(contender, "", None)
    done, failed = set(), set()
    while True:
        receiver, sender = _context.Pipe(duplex=False)
        arguments = (sender, start, make_steps, contender, cells, done, failed)
        process = _context.Process(target=_work, args=arguments, daemon=True)
        process.start()
        sender.close()
        step = whole
        try:
            while True:
                left = deadline - time.monotonic()
                if left <= 0 or not receiver.poll(min(step_seconds, left)):
                    raise TimeoutError
                kind, content = receiver.recv()
                if kind == "finished":
                    return
                if kind == "starting":
                    step = content
                    continue
                done.add(step)
                yield step, content
                if content.error:
                    failed.add(_failure_scope(step))
                if kind == "fatal":
                    break
                step = whole
        except TimeoutError:
            if time.monotonic() >= deadline:
                yield whole, Outcome(error=f"stopped after {seconds} s and {len(done)} steps")
                return
            yield step, Outcome(error=f"no answer in {step_seconds} s")
        except EOFError:
            process.join(5)
            yield step, Outcome(error=f"its process ended with status {process.exitcode}")
        finally:
            process.kill()
            process.join(10)
            receiver.close()
        if step == whole:
            return
        failed.add(_failure_scope(step))


def in_this_process(make_steps, contender, cells, *, start=use_side_stream):
    """Like supervise, less its cost of starting: nothing stops a hang, or follows a fatal error."""
    step = whole = Step(contender, "", None)
    for kind, content in _messages(start, make_steps, contender, cells, set(), set()):
        if kind == "starting":
            step = content
        elif kind != "finished":
            yield step, content
            step = whole


def _failure_scope(step):
    return step.route, step.cell and (step.cell.mode, step.cell.vocab)


def _work(sender, *arguments):
    for message in _messages(*arguments):
        sender.send(message)


def _messages(start, make_steps, contender, cells, done, failed):
    try:
        start()
        for step, take in make_steps(contender, cells):
            if step in done or _failure_scope(step) in failed:
                continue
            yield "starting", step
            try:
                outcome = take()
            except Exception as error:
                if isinstance(error, CaptureError) or not _context_is_alive():
                    raise
                outcome = Outcome(error=traceback.format_exc())
                failed.add(_failure_scope(step))
            yield "outcome", outcome
        yield "finished", None
    except Exception:
        yield "fatal", Outcome(error=traceback.format_exc())


def _context_is_alive():
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True


def fill_triton_cache(tasks, seconds, run=compile_kernels):
    """Calls run(*task) for each task, on all cores. The timing reports any failure."""
    deadline = time.monotonic() + seconds
    claimed = _context.Value("i", 0)
    count = min(len(tasks), len(os.sched_getaffinity(0)), 16)
    args = (run, tasks, claimed)
    processes = [_context.Process(target=_compile, args=args, daemon=True) for _ in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(max(0, deadline - time.monotonic()))
    for process in processes:
        process.kill()
    for process in processes:
        process.join(10)


def _compile(run, tasks, claimed):
    while True:
        with claimed.get_lock():
            index = claimed.value
            claimed.value += 1
        if index >= len(tasks):
            return
        try:
            run(*tasks[index])
        except Exception:
            if not _context_is_alive():
                return
