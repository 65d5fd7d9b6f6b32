"""Finds the installations of the CoreX SDK, and compares the SDK's version with the driver's."""

from __future__ import annotations

import re

from hwlease import Host, toolkit

FIX = (
    "load Iluvatar's driver, and use a CoreX release (or image) that matches it; "
    "set COREX_HOME if CoreX is not under /usr/local"
)


def folders(host: Host, *names: str) -> list[str]:
    """Return the existing subfolders with these names, such as "bin", of every CoreX installation.

    $COREX_HOME comes first, then /usr/local/corex, and then /usr/local/corex-VERSION from newest to oldest.
    """
    releases = sorted(host.find("/usr/local", r"corex-.+"), key=_version_numbers, reverse=True)
    homes = filter(None, (host.environ.get("COREX_HOME"), "/usr/local/corex", *releases))
    return [f"{home}/{name}" for home in homes for name in names if host.exists(f"{home}/{name}")]


def shared_files(host: Host) -> list[str]:
    """Return the tools and libraries that a container shares with the host if it mounts the host's CoreX.

    Users must add that mount themselves. Iluvatar's container runtime gives a container only device nodes, or
    else an SDK from an image (Deep-Spark/ix-container-toolkit, internal/modifier/graphics.go and sdk.go).
    """
    tools = [f"{folder}/ixsmi" for folder in folders(host, "bin")]
    libraries = [f"{folder}/libixml.so" for folder in folders(host, "lib64", "lib")]
    return toolkit.driver_files(host, "ixsmi", tools + libraries)


def _version_numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)]


def report_version_mismatch(host: Host, library: str | None, driver: str | None) -> None:
    """Leave a note if the library's and the driver's versions differ, or warn if the major versions differ.

    A small difference is normal: Deep-Spark/ix-container-toolkit's README.md shows library 4.0.0 working on
    driver 4.2.0. But a CoreX 4.2.0 image has failed on driver 3.1.0 (gpustack/gpustack#3256).
    """
    if library and driver and library != driver:
        report = host.note if _version_numbers(library)[:1] == _version_numbers(driver)[:1] else host.warn
        report(f"the CoreX libraries are version {library}, and the driver is {driver}")
