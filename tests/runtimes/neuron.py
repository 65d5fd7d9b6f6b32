"""AWS Neuron: one range of whole cores. The file /dev/neuron holds the number of cores."""

from hwlease import Detection, Device, Traits, hookimpl


@hookimpl
def hwlease_detect(host):
    return Detection(priority=60, evidence="/dev/neuron") if host.exists("/dev/neuron") else None


@hookimpl
def hwlease_traits():
    return Traits(aliases=["trainium"], allows_shares=False, torch_device="xla")


@hookimpl
def hwlease_enumerate(host):
    count = int(host.read("/dev/neuron"))
    return [
        Device(index=n, name="Trainium", uuid=f"neuron-{n}", memory_total_mib=16384) for n in range(count)
    ]


@hookimpl
def hwlease_groups(devices, count):
    return (devices[n : n + count] for n in range(len(devices) - count + 1))


@hookimpl
def hwlease_visible_env(devices):
    if len(devices) > 1 and devices[-1].index - devices[0].index != len(devices) - 1:
        raise ValueError("the cores are not one range")
    ends = dict.fromkeys(device.visible_id for device in (*devices[:1], *devices[-1:]))
    return {"NEURON_RT_VISIBLE_CORES": "-".join(ends)}


@hookimpl
def hwlease_mask(host, devices):
    if (mask := host.environ.get("NEURON_RT_VISIBLE_CORES")) is None:
        return None
    return devices[int(mask.split("-")[0]) : int(mask.split("-")[-1]) + 1] if mask else []
