"""Uses the installed wheel with nothing but NumPy. scripts/test-wheel.sh runs it in a bare root."""

import doctest
import math
import re
from pathlib import Path

import numpy as np

import gridstride as gs

# Every function's examples.
runner = doctest.DocTestRunner()
for name in gs.__all__:
    for test in doctest.DocTestFinder().find(getattr(gs, name), name, globs={"gs": gs, "np": np}):
        if not any("torch" in example.source for example in test.examples):
            runner.run(test)
assert runner.failures == 0
assert runner.tries >= len(gs.__all__)

# Threads, which come from the wheel's own OpenMP.
gs.set_num_threads(3)
terms = np.random.default_rng(0).standard_normal(1 << 21)
assert gs.sum(terms) == math.fsum(terms)
maps = Path("/proc/self/maps").read_text()
(runtime,) = set(re.findall(r"/\S*libgomp\S*", maps))
assert runtime.endswith("gridstride/_libs/libgomp.so.1")

# An exception, which the system's unwinder carries.
try:
    gs.index_select(terms, 0, np.array([1 << 21]))
except IndexError:
    print(f"{runner.tries} examples, a sum on three threads and an error are right")
else:
    raise SystemExit("a bad index raised no error")
