"""Run benchmarks by name: `python -m benchmarks images` or `python -m benchmarks images.hinge`."""

import argparse
import pkgutil
from importlib import import_module

import benchmarks

FAMILIES = [
    module.name
    for module in pkgutil.iter_modules(benchmarks.__path__)
    if module.name != "harness" and not module.name.startswith("_")
]

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="FAMILY[.NAME]", help=f"families: {', '.join(FAMILIES)}; default: all")
parser.add_argument("--list", action="store_true", help="print the names and run nothing")
arguments = parser.parse_args()

for asked in arguments.names or FAMILIES:
    family, _, only = asked.partition(".")
    if family not in FAMILIES:
        parser.error(f"no family {family!r}")
    found = {function.__name__: function for function in import_module(f"benchmarks.{family}").BENCHMARKS}
    if only and only not in found:
        parser.error(f"no benchmark {only!r} in {family}; choose from {', '.join(found)}")
    for name in [only] if only else found:
        print(f"{family}.{name}", flush=True)
        if not arguments.list:
            found[name]()
