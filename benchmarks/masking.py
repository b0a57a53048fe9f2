"""The share of a replay's CPU time that credential masking takes."""

import argparse
import os
import time
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.timing import report_upper_bound, run_interleaved
from benchmarks.verified_commands import run_in_process
from benchmarks.workloads import TURNS_PER_SESSION


def measure_replay(db, *options):
    with open(os.devnull, "w", encoding="utf-8") as stdout:
        start = time.process_time()
        run_in_process(stdout, db, "--format", "otlp", "--jobs", 1, *options)
        return time.process_time() - start


def benchmark_masking(workloads):
    source_code = Path(argparse.__file__).read_text(encoding="utf-8")[:50_000]
    for label, session_count, tool_result in [
        ("short results", 20, None),
        ("50 kB files", 4, f"#N#\n{source_code}"),
    ]:
        db = workloads.write_log(
            f"masking {label}.db",
            workloads.scale_count(session_count),
            TURNS_PER_SESSION,
            tool_result,
        )
        masked, unmasked = run_interleaved(
            workloads.scale_count(15),
            partial(measure_replay, db),
            partial(measure_replay, db, "--no-mask"),
        )
        share = median(1 - without / total for total, without in zip(masked, unmasked, strict=True))
        detail = f"{median(masked):.2f} s, and {median(unmasked):.2f} s without masking"
        report_upper_bound(0.1, f"Masking's share of a replay, {label}", share, detail)
