"""Power samples that several jobs share."""

from hwlease import Host, Sensor
from hwlease._base.entry_points import EntryPoint
from hwlease.engine.readings.power import SharedPower

SENSORS = [Sensor(id=f"acme{n}", name="board", method="sampled", devices=[n], interval_s=600) for n in (0, 1)]


class Clock:
    now = 1000.0

    def monotonic(self):
        return self.now


def test_jobs_share_a_sample_for_one_interval_but_never_begin_with_an_old_one(machine, monkeypatch):
    clock, calls = Clock(), []
    monkeypatch.setattr("hwlease.engine.readings.power.time", clock)

    def read(sensors):
        calls.append(clock.now)
        return {sensor.id: len(calls) for sensor in sensors}

    def job():
        power = SharedPower(EntryPoint("acme", "plug_acme", "acme"), machine.environ, SENSORS)
        return lambda: power.sample(Host(machine.environ), read)

    first, second, late = job(), job(), job()
    assert first() == second() == {"acme0": 1, "acme1": 1}
    clock.now += 300
    assert late() == first() == second() == {"acme0": 2, "acme1": 2}
    clock.now += 601
    assert second() == late() == first() == {"acme0": 3, "acme1": 3}
