"""Records a release: `python -m release.record NAME`, from tests/python.

Run it with that release's package installed, and with the oldest PyTorch that we support, whose
files the later ones read. It writes the new folder `records/NAME`, which then never changes.
"""

import json
import pickle
import sys

import torch

from . import RECORDS, calls, interface, models


def main(name):
    folder = RECORDS / name
    folder.mkdir(parents=True)
    x, modules = models.example_input(), models.converted_modules()
    program = torch.export.export(models.EveryOperator(), (x,))
    for node in program.graph.nodes:  # these name files of the machine that records
        node.meta.pop("stack_trace", None)
    torch.export.save(program, folder / "exported.pt2")
    (folder / "converted.pickle").write_bytes(pickle.dumps(modules))

    digests = {
        case: {dtype: calls.digests(case, dtype, "cpu") for dtype in dtypes}
        for case, (dtypes, _) in calls.CASES.items()
    }
    stored = {
        "exported.pt2": calls.digest(models.EveryOperator()(x)),
        "converted.pickle": calls.digest(models.run_modules(modules, x)),
    }
    described = {
        "signatures": interface.signatures(),
        "schemas": interface.schemas(),
        "flags": interface.flags(),
        "exceptions": {mistake: interface.caught_by(mistake) for mistake in interface.MISTAKES},
    }
    for title, content in ("digests", digests), ("stored", stored), ("interface", described):
        (folder / f"{title}.json").write_text(json.dumps(content, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
