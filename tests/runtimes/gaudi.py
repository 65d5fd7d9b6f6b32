"""Intel's Gaudi: one module, all eight, or an aligned group of 2 or 4, by module id and not by index."""

from hwlease import Detection, Device, hookimpl

MODULE_IDS = (6, 3, 2, 7, 0, 5, 4, 1)


@hookimpl
def hwlease_detect(host):
    return Detection(priority=60, evidence="/dev/gaudi") if host.exists("/dev/gaudi") else None


@hookimpl
def hwlease_enumerate():
    return [
        Device(index=n, visible_id=str(module), name="HL-225", uuid=f"gaudi-{n}", memory_total_mib=98304)
        for n, module in enumerate(MODULE_IDS)
    ]


@hookimpl
def hwlease_groups(devices, count):
    modules = sorted(devices, key=lambda device: int(device.visible_id))
    return [modules[n : n + count] for n in range(0, 8, count)] if 8 % count == 0 else []


@hookimpl
def hwlease_visible_env(devices):
    return {"HABANA_VISIBLE_MODULES": ",".join(device.visible_id for device in devices)}
