"""`hwlease lab usage`, which prints each user's totals as a table, JSON or CSV."""

from __future__ import annotations

import csv
import json
import math
import os
import sys
from collections.abc import Sequence
from datetime import datetime

import hwlease
from hwlease import toolkit
from hwlease_lab.totals import Period, Total, add_up

_KEYS = ("user", "leases", "device_hours")


def print_usage(folder: str, period: Period, form: str) -> None:
    if period.since >= period.until:
        fix = "--until must be later, and a date means the start of its day"
        raise hwlease.UsageError(f"the period {_describe(period)} is empty; {fix}")
    simulated = bool(os.environ.get("HWLEASE_SIMULATE"))
    try:
        totals = add_up(folder, period, toolkit.say, simulated=simulated)
    except OSError as error:
        raise hwlease.Error(
            f"cannot read {folder}/usage: {error.strerror}; have root run `hwlease lab init` again"
        ) from None
    if form == "json":
        print(json.dumps({"schema": 1, "users": [dict(zip(_KEYS, each, strict=True)) for each in totals]}))
    elif form == "csv":
        rows = ([toolkit.csv_safe(each.user), each.leases, f"{each.device_hours:f}"] for each in totals)
        csv.writer(sys.stdout, lineterminator="\n").writerows([_KEYS, *rows])
    else:
        _print_table(totals, period, "simulated lease" if simulated else "lease")


def _print_table(totals: Sequence[Total], period: Period, noun: str) -> None:
    when = f" {_describe(period)}".rstrip()
    if not totals:
        print(f"No {noun}s{when}. A lease is counted once it has ended.")
        return
    most, hours = totals[0].device_hours, sum(each.device_hours for each in totals)
    digits = 2 if most >= 0.1 else 4
    rows = [
        (user, leases, f"{own_hours:.{digits}f}", toolkit.bar(own_hours / (most or 1)))
        for user, leases, own_hours in totals
    ]
    toolkit.print_table(("user", "leases>", "device-hours>", ""), rows)
    leases = toolkit.plural(sum(each.leases for each in totals), noun)
    print(f"\n{leases}, {hours:.{digits}f} device-hours{when}")


def _describe(period: Period) -> str:
    bounds = zip(("from", "until"), period, strict=True)
    return " ".join(
        f"{word} {datetime.fromtimestamp(at):%Y-%m-%d %H:%M}" for word, at in bounds if math.isfinite(at)
    )
