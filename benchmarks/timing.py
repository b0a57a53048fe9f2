"""Times functions and subprocesses, verifies their results, and prints ratios."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import median


class BenchmarkError(Exception):
    """A measured command failed or produced an unexpected amount of output."""


@dataclass
class ProcessMeasurement:
    wall_seconds: float
    peak_megabytes: float
    stdout: str


# A child's `ru_maxrss` starts at its parent's value, so the child reports its own VmHWM.
_MEMORY_REPORTING_PROGRAM = """
import atexit, runpy, sys
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
runpy.run_module("acreplay", run_name="__main__")
"""


def require_count(description, actual, expected):
    if actual != expected:
        raise BenchmarkError(f"Expected {expected} {description}, got {actual}.")


def measure_process(
    *arguments,
    program=("-m", "acreplay"),
    exit_codes=(0,),
    with_memory=False,
    stdout=subprocess.PIPE,
):
    """Run a Python program, which must exit with one of `exit_codes`. Memory requires Linux."""
    command = [
        sys.executable,
        *(("-c", _MEMORY_REPORTING_PROGRAM) if with_memory else program),
        *map(str, arguments),
    ]
    start = time.perf_counter()
    result = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True)
    wall_seconds = time.perf_counter() - start
    if result.returncode not in exit_codes or "Traceback (most recent" in result.stderr:
        raise BenchmarkError(f"{command} exited with {result.returncode}: {result.stderr}")
    kilobytes = int(re.search(r"VmHWM:\s*(\d+)", result.stderr)[1]) if with_memory else 0
    return ProcessMeasurement(wall_seconds, kilobytes / 1024, result.stdout)


def measure_seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def run_interleaved(round_count, *functions):
    """Return each function's results. Calls alternate, so that load affects all functions."""
    return zip(*[[function() for function in functions] for _ in range(round_count)], strict=True)


@contextmanager
def pin_to_one_core():
    """Restrict this process and its new children to one CPU core."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def print_ratio(label, ratio, target, is_met, detail):
    status = "met" if is_met else "MISSED"
    print(f"{label:<46}{ratio:>7.2f}  {target:<14}{status:<8}{detail}", flush=True)


def report_lower_bound(minimum, label, ratio, detail):
    print_ratio(label, ratio, f"at least {minimum}", ratio >= minimum, detail)


def report_speedup(minimum, label, seconds, baseline_seconds, detail):
    """Report the median and the range of the ratios of the rounds of `run_interleaved`."""
    ratios = [baseline / own for own, baseline in zip(seconds, baseline_seconds, strict=True)]
    report_lower_bound(minimum, label, median(ratios), f"{format_range(ratios)}; {detail}")


def report_upper_bound(maximum, label, ratio, detail):
    print_ratio(label, ratio, f"at most {maximum}", ratio <= maximum, detail)


def report_slowdown(maximum, label, seconds, baseline_seconds):
    """Like `report_speedup`, for the inverse ratio."""
    ratios = [own / baseline for own, baseline in zip(seconds, baseline_seconds, strict=True)]
    detail = (
        f"{format_range(ratios)}; {median(seconds):.2f} s over {median(baseline_seconds):.2f} s"
    )
    report_upper_bound(maximum, label, median(ratios), detail)


def format_range(ratios):
    return f"{min(ratios):.2f} to {max(ratios):.2f} in {len(ratios)} rounds"
