"""Made-up leases and readings, for the tests that call a watcher directly."""

from hwlease import Device, DeviceUse, JobReading, LeaseInfo
from hwlease_watch.watcher import JobWatcher

JOB, OTHER = 100, 200


def device(index=0, **fields):
    known = {"backend": "acme", "key": f"a-{index}", "name": "X1", "memory_total_mib": 81920}
    return Device(index=index, **known | fields)


WHOLE = LeaseInfo("0123456789ab", devices=(device(),))
SHARE = WHOLE.replace(memory_mib=20480, memory_fraction=0.25)
PAIR = WHOLE.replace(devices=(device(0), device(1)))


def use(load, mib=1000, others_mib=0, index=0, **fields):
    """Return a device with this utilization, on which the job and another process have this memory."""
    own, others = (JOB,) if mib != 0 else (), (OTHER,) if others_mib else ()
    used_mib = (mib or 0) + others_mib
    shown = device(index, utilization=load, memory_used_mib=used_mib, pids=own + others, **fields)
    return DeviceUse(shown, own, others, mib)


def in_container(load, used_mib=1000):
    """Return a device whose processes cannot be told apart."""
    return DeviceUse(device(utilization=load, memory_used_mib=used_mib, pids=[OTHER]))


UNREAD = DeviceUse(device())


class Watched:
    """A watcher that gets its readings when it asks for them, as it does from the core."""

    def __init__(self, lease=WHOLE, idle_timeout=None, enforce=False, trace=None):
        self.watcher, self.time_s = JobWatcher(lease, idle_timeout, enforce, trace), 0

    def read(self, *devices, after_s=None, **fields):
        self.time_s += after_s or self.watcher.interval_s
        self.watcher.observe(JobReading(self.time_s, devices, **fields))
        return self

    def read_for(self, seconds, *devices, **fields):
        end_s = self.time_s + seconds
        while self.time_s < end_s and not self.stop_reason:
            self.read(*devices, **fields)
        return self

    @property
    def stop_reason(self):
        return self.watcher._stop_reason

    @property
    def warnings(self):
        return list(self.watcher._warnings)
