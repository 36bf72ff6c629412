"""Prints the digests that no release has pinned yet, so that two builds can be compared."""

import json

from . import RECORDS, calls


def main():
    records = RECORDS.glob("*/digests.json")
    pinned = {case for record in records for case in json.loads(record.read_text())}
    for case, (dtypes, _) in calls.CASES.items():
        if case not in pinned:
            for dtype in dtypes:
                print(f"{case}, {dtype}: {calls.digests(case, dtype, 'cpu')}")


if __name__ == "__main__":
    main()
