"""What a release promised, recorded from that release. `record.py` says how."""

from pathlib import Path

RECORDS = Path(__file__).parent / "records"
