"""Lines of a history, made from one that the first release wrote."""

import json
from datetime import datetime, timezone

from support import REPOSITORY

EPOCH = 1_800_000_000
_RELEASED = json.loads((REPOSITORY / "tests/fixtures/history-format-1.jsonl").read_text().splitlines()[0])


def line(lease, start, wall_s, *, parent=None, devices=(0,), watts=100, package_j=0, exact=False, **fields):
    """Return a job that began `start` seconds after EPOCH. Without `exact` its milliseconds are lost."""
    sensors = [{"id": f"sim:{n}", "backend": "sim", "joules": watts * wall_s} for n in devices]
    sensors += [{"id": "intel-rapl:0", "backend": "rapl", "joules": package_j}] if package_j else []
    report = _RELEASED | {
        "id": lease,
        "name": lease,
        "parent": parent,
        "started": datetime.fromtimestamp(EPOCH + start // 1, timezone.utc).isoformat(),
        "wall_s": wall_s,
        "devices": [_RELEASED["devices"][0] | {"key": f"sim-{n}"} for n in devices],
        "energy": {"lease_j": sum(each["joules"] for each in sensors), "complete": True, "sensors": sensors},
    }
    return json.dumps(report | ({"started_ms": round(start % 1 * 1000)} if exact else {}) | fields) + "\n"
