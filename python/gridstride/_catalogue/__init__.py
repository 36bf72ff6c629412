"""Example calls of every operator, for `check`, the benchmarks and the contract tests.

To add an operator, write an `Entry` in the module of its family. Importing this package imports no
framework but NumPy.
"""

from . import elementwise, indexing, pooling, sums

ENTRIES = [*elementwise.ENTRIES, *sums.ENTRIES, *indexing.ENTRIES, *pooling.ENTRIES]
CATALOGUE = {entry.name: entry for entry in ENTRIES}
