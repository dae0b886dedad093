"""`python -m benchmarks [NAME...]` runs the `run(scratch)` of each `bench_NAME.py`."""

import importlib
import pkgutil
import sys
import tempfile
from pathlib import Path


def main(names: list[str]) -> int:
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    known = [m.name.removeprefix("bench_") for m in modules if m.name.startswith("bench_")]
    if unknown := set(names) - set(known):
        sys.exit(f"No benchmark is called {', '.join(unknown)}. Choose from {', '.join(known)}.")
    print("| case | baseline | ours | ratio | target | agreement |\n|---|---|---|---|---|---|")
    all_agree = True
    for name in names or known:
        with tempfile.TemporaryDirectory(prefix="clear-hpv-bench-") as scratch:
            for row in importlib.import_module(f"benchmarks.bench_{name}").run(Path(scratch)):
                all_agree &= row.agrees
                agreement = row.agreement if row.agrees else f"**DISAGREES**: {row.agreement}"
                cells = [row.case, row.baseline, row.ours, f"{row.ratio:.2f}x", row.target]
                print("| " + " | ".join([*cells, agreement]) + " |", flush=True)
    return 0 if all_agree else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
