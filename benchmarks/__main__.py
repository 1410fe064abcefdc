"""Run the benchmarks named on the command line, or all of them. Exits 1 if a target was missed."""

import importlib
import pkgutil
import sys

import benchmarks


def main() -> int:
    found = [module.name for module in pkgutil.iter_modules(benchmarks.__path__) if not module.name.startswith("_")]
    modules = {name: importlib.import_module(f"benchmarks.{name}") for name in sys.argv[1:] or found}
    missed = 0
    for name, module in modules.items():
        if hasattr(module, "run"):
            print(f"\n== {name}", flush=True)
            for measure in module.run():
                print(measure, flush=True)
                missed += not measure.met
    return 1 if missed else 0


sys.exit(main())
