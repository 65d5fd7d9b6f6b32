"""What a plugin prints never reaches stdout."""

import json

NOISY = """
def noise():
    print("noise from print")
    sys.__stdout__.write("noise from the first stream\\n")
    os.write(1, b"noise from write\\n")
    ctypes.CDLL(None).printf(b"noise from C\\n")
    os.system("echo noise from a child")

def noisy(answer):
    def hook():
        noise()
        return answer
    return hookimpl(hook)

noise()
threading.Thread(target=time.sleep, args=[600], daemon=True).start()
hwlease_detect = noisy(Detection(priority=70, evidence="a test"))
hwlease_traits = noisy(Traits(aliases=["loud"]))
hwlease_enumerate = noisy([Device(index=0, name="X1", uuid=__name__)])
hwlease_visible_env = hwlease_thread_env = noisy({})
hwlease_energy = noisy([Sensor(id=__name__, name="rail", method="sampled", devices=[0])])
hwlease_read_energy = noisy({__name__: 5})
allowed = os.sched_getaffinity(0)
hwlease_cpus = noisy(Cpus(layout=[Cpu(n, n) for n in allowed], allowed=allowed))
hwlease_limit_threads = noisy(lambda: None)
"""


def test_only_the_listing_or_the_job_writes_to_stdout(machine, vendor):
    vendor("first", NOISY)
    vendor("second", NOISY)
    listed = machine.hwlease("ls", "--json")
    assert len(json.loads(listed.stdout)["devices"]) == 2
    assert all(
        f"noise from {way}" in listed.stderr for way in ("print", "the first", "write", "C", "a child")
    )
    done = machine.hwlease("run", "--backend", "loud", "-n", "1", "--cpus", "1", "--", "echo", "mine")
    assert (done.returncode, done.stdout) == (0, "mine\n")


def test_a_programs_own_output_stays_on_stdout_even_if_it_was_buffered(machine, vendor):
    vendor("acme", NOISY)
    program = """if True:
        import ctypes, hwlease
        print("before")
        ctypes.CDLL(None).printf(b"before, from C\\n")
        assert len(hwlease.discover().devices) == 1
        with hwlease.Pool().acquire(1, cpus=1) as lease:
            lease.apply()
        print("after")
    """
    assert machine.python(program) == "before\nbefore, from C\nafter\n"


def test_other_threads_keep_stdout_while_a_plugin_loads(machine, vendor):
    vendor("acme", "import __main__; __main__.loading.set(); __main__.printed.wait()")
    machine.environ["HWLEASE_PLUGINS"] = "acme"
    program = """if True:
        import hwlease, sys, threading
        loading, printed = threading.Event(), threading.Event()
        def speak():
            loading.wait()
            print("mine")
            printed.set()
        threading.Thread(target=speak).start()
        hwlease.Pool().try_acquire(cpus=1).release()
        assert sys.stdout is sys.__stdout__
    """
    assert machine.python(program) == "mine\n"
