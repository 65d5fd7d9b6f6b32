import pytest

from hwlease import DeviceUse

from .readings import OTHER, PAIR, SHARE, UNREAD, WHOLE, Watched, device, in_container, use

# With `--allow busy`, a whole device may be in use when it is granted.
BESIDE_LISTED = WHOLE.replace(devices=(device(pids=[OTHER]),))
BESIDE_UNLISTED = WHOLE.replace(devices=(device(memory_used_mib=50000),))


def test_the_mean_is_over_time_and_devices_and_the_peak_is_that_of_one_device():
    job = Watched(PAIR).read(use(100, 3072), use(60, 2048, index=1), after_s=1)
    job.read(UNREAD, UNREAD, after_s=50).read(use(0), use(0, index=1), after_s=3)
    assert job.watcher.finish() == {"mean_utilization": 20, "peak_device_memory_mib": 3072}
    assert job.watcher.closing_words() == "mean device use 20%, peak device memory 3 GiB"


@pytest.mark.parametrize(
    ("lease", "shown", "mean", "peak"),
    [
        (WHOLE, UNREAD, None, None),
        (WHOLE, use(None), None, 1000),
        (WHOLE, use(70, others_mib=5000), None, 1000),
        (WHOLE, use(70, mib=0, others_mib=5000), 70, 5000),
        (WHOLE, in_container(70), 70, 1000),
        (WHOLE, DeviceUse(device(utilization=70, memory_used_mib=9000, idle_memory_mib=81920)), 70, None),
        (BESIDE_UNLISTED, in_container(70, used_mib=50000), None, None),
        (BESIDE_UNLISTED, use(70), None, 1000),
        (
            BESIDE_LISTED,
            DeviceUse(device(utilization=70, memory_used_mib=9000, pids_fault="ERR")),
            None,
            None,
        ),
        (SHARE, use(70), 70, 1000),
        (SHARE, use(70, others_mib=5000), None, 1000),
        (SHARE, in_container(70), None, None),
    ],
)
def test_only_what_is_known_to_be_the_jobs_is_reported(lease, shown, mean, peak):
    summary = Watched(lease).read_for(10, shown).watcher.finish()
    assert summary == {"mean_utilization": mean, "peak_device_memory_mib": peak}


def test_a_moment_alone_on_a_shared_device_gives_no_mean():
    job = Watched(SHARE).read_for(5, use(0)).read_for(100, use(90, others_mib=500))
    assert job.watcher.finish()["mean_utilization"] is None


def test_a_job_without_readings_has_nulls_and_no_words():
    watcher = Watched().watcher
    assert (set(watcher.finish().values()), watcher.closing_words()) == ({None}, None)
