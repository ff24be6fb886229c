import argparse

from benchmarks import (
    cores,
    firmware,
    footprint,
    inference,
    learning,
    loading,
    responsiveness,
    search,
    settings,
    stack,
    training,
)

BENCHMARKS = {
    "training": training.run,
    "sweep": training.run_sweeps,
    "inference": inference.run,
    "loading": loading.run,
    "firmware": firmware.run,
    "fusing": firmware.run_fusing,
    "recomputing": firmware.run_recomputing,
    "cores": cores.run,
    "stack": stack.run,
    "learning": learning.run,
    "footprint-errors": footprint.run_errors,
    "footprint-growth": footprint.run_growth,
    "waits": responsiveness.run,
    "growth": responsiveness.run_growth,
    "guided": search.run,
    "tuning": settings.run,
    "batch1": settings.run_batch_of_one,
    "depth": search.run_depths,
    "networks": search.run_networks,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; by default all")
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {unknown.pop()}")
    for name in names:
        BENCHMARKS[name]()
