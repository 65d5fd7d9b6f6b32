"""Power samples that several jobs share."""

from hwlease import Host, Sensor
from hwlease._base.entry_points import EntryPoint
from hwlease.engine.energy.totals import SampledTotal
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


def test_the_time_that_a_slow_tool_takes_is_no_gap_in_the_energy(machine, monkeypatch):
    clock, sensor = Clock(), Sensor(id="acme0", name="board", method="sampled", devices=[0], interval_s=2)
    monkeypatch.setattr("hwlease.engine.readings.power.time", clock)
    power = SharedPower(EntryPoint("acme", "plug_acme", "acme"), machine.environ, [sensor])
    total, began = SampledTotal(sensor), clock.now
    start = total.state(began)

    def sample(seconds):
        def read(sensors):
            clock.now += seconds
            return {"acme0": 100}

        answers = power.sample(Host(machine.environ), read)
        total.allow_for_slow_driver(power.took_s)
        total.add(answers["acme0"], clock.now)
        clock.now += 2
        return total.between(start, total.state(clock.now), began, clock.now)

    assert sample(10) == (1200, None)
    assert sample(10) == (2400, None)
    assert "no power reading" in sample(100)[1]
