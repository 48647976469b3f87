"""Run the benchmarks and print one Markdown table for each group."""

import argparse
import importlib
import platform
import warnings

from threadpoolctl import threadpool_limits

from benchmarks.harness import HEADER

GROUPS = (
    "densities",
    "fits",
    "sampling",
    "comparisons",
    "history",
    "features",
    "commands",
    "scale",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; all by default")
    groups = parser.parse_args().groups or GROUPS
    if unknown := set(groups) - set(GROUPS):
        parser.error(f"unknown group {unknown.pop()}")
    from llvmlite.binding import get_host_cpu_name
    from numba import config

    print(f"Python {platform.python_version()} on {config.CPU_NAME or get_host_cpu_name()}")
    warnings.simplefilter("ignore")
    for group in groups:
        module = importlib.import_module(f"benchmarks.{group}")
        print(f"\n## {module.__doc__}\n\n{HEADER}", flush=True)
        with threadpool_limits(1):
            for row in module.rows():
                print(row, flush=True)


if __name__ == "__main__":
    main()
