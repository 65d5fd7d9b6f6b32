"""Google's TPU: aligned blocks of 1, 2, 4 or 8 chips. The file /dev/tpu holds the number of chips."""

from hwlease import Detection, Device, hookimpl

BOUNDS = {1: "1,1,1", 2: "1,2,1", 4: "2,2,1"}


@hookimpl
def hwlease_detect(host):
    return Detection(priority=60, evidence="/dev/tpu") if host.exists("/dev/tpu") else None


@hookimpl
def hwlease_enumerate(host):
    count = int(host.read("/dev/tpu"))
    return [Device(index=n, name="v5e", uuid=f"tpu-{n}", memory_total_mib=16384) for n in range(count)]


@hookimpl
def hwlease_groups(devices, count):
    return [devices[n : n + count] for n in range(0, len(devices), count)] if count in (1, 2, 4, 8) else []


@hookimpl
def hwlease_visible_env(devices):
    if len(devices) == 8:
        return {"TPU_VISIBLE_CHIPS": None, "TPU_CHIPS_PER_HOST_BOUNDS": None}
    chips = ",".join(device.visible_id for device in devices)
    return {
        "TPU_VISIBLE_CHIPS": chips,
        "TPU_CHIPS_PER_HOST_BOUNDS": BOUNDS[len(devices)] if devices else None,
    }
