"""What the wheels and sdists hold."""

import tarfile
import zipfile

import pytest

import hwlease
from system.install.packages import EVERYTHING, built, metadata, package

pytestmark = [pytest.mark.install, pytest.mark.parametrize("plugin", EVERYTHING)]


def test_the_metadata_is_full_and_of_one_version(plugin):
    fields = metadata(plugin)
    assert (fields["Version"], fields["Requires-Python"]) == (hwlease.__version__, ">=3.10")
    assert all(fields[name] for name in ("Summary", "Author", "License-Expression", "Keywords", "Classifier"))
    assert fields.get_payload().startswith("# hwlease")


def test_nothing_requires_one_of_our_names(plugin):
    """Our packages are on no index, and uv looks a requirement up there even if it is installed."""
    assert not [line for line in metadata(plugin).get_all("Requires-Dist", ()) if line.startswith("hwlease")]


def test_the_wheel_holds_one_typed_package_and_the_licence(plugin):
    with zipfile.ZipFile(built(plugin, ".whl")) as wheel:
        names = wheel.namelist()
    about = f"{package(plugin)}-{hwlease.__version__}.dist-info"
    assert {name.partition("/")[0] for name in names} == {package(plugin), about}
    assert {f"{package(plugin)}/py.typed", f"{about}/licenses/LICENSE"} <= set(names)


def test_the_sdist_holds_no_caches_or_virtual_environments(plugin):
    with tarfile.open(built(plugin, ".tar.gz")) as sdist:
        names = sdist.getnames()
    assert not [name for name in names if any(part in name for part in ("__pycache__", ".venv", "_cache/"))]
