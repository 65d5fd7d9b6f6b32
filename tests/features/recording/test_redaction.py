"""Tests of replacing the user names, host names, commands and serial numbers in a recording."""

import os

import psutil
import pytest

from hwlease.features.recording.redaction import redacted
from hwlease.testing.recording import Call, Recording, Tool


def redact(*outputs, environ=None, pids=(), **more):
    tool = Tool("x-smi", None, [Call([], output, "", 0) for output in outputs])
    found = {"devices": [{"pids": list(pids)}], **more.pop("found", {})}
    return redacted(Recording(found=found, tools=[tool], **more), environ or {}, {"nvidia"})


def outputs(*texts, **options):
    return [call.stdout for call in redact(*texts, **options).tools[0].calls]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("<serial>1324AB77</serial><uuid>GPU-1a</uuid>", "<serial>00000001</serial><uuid>GPU-1a</uuid>"),
        ("<serial>N/A</serial><pdi>0x9f3e11aa</pdi>", "<serial>N/A</serial><pdi>0x00000001</pdi>"),
        ('{"Serial Number": "TPX-4410", "Use": "7"}', '{"Serial Number": "000-0001", "Use": "7"}'),
        ("PCI Bus: 0000:0a:00.0 --> SN: 77AA0412\n", "PCI Bus: 0000:0a:00.0 --> SN: 00000001\n"),
        ("\tVDie ID    : 1A2B 3C4D\n", "\tVDie ID    : 0000 0001\n"),
        ("Unique ID: 0x7100fa8866aa4061", "Unique ID: 0x7100fa8866aa4061"),
        ("<process_name>sh -c a<b\nc</process_name>", "<process_name>command1</process_name>"),
        ("<process_name>/usr/lib/Xorg vt2</process_name>", "<process_name>Xorg</process_name>"),
        ("Process Name : train.py --key 7, 8\n", "Process Name : command1\n"),
        ("pid, process_name, mem\n88, ./a.out, 5 MiB\n", "pid, process_name, mem\n88, command1, 5 MiB\n"),
        ("cannot open /home/ab/x.conf", "cannot open /home/user"),
    ],
)
def test_labelled_values_are_replaced_in_their_shape(before, after):
    assert outputs(before)[0].startswith(after)


def test_tables_keep_their_columns_and_a_command_has_one_placeholder():
    table = """\
| GPU   PID    Type  Process name          Memory |
|=================================================|
| 0     4242   C     python secret.py -v   20MiB  |
| 1-s0  77     C+G   7z a plans | tee      N/A    |
| 1     4243   C     python secret.py -v   300    |
+-------------------------------------------------+

| 0     1      Acme X1                     16384  |
"""
    expected = table.replace("python secret.py -v", "command1".ljust(19))
    assert outputs(table) == [expected.replace("7z a plans | tee", "command2".ljust(16))]


@pytest.mark.parametrize(
    ("heading", "row"),
    [
        ("PID  Command  DeviceID  SHR  MEM", "4242  {}  0  0  9216  "),
        ("|  Card  MI  PID  Command Line  MLU Memory Usage |", "|  0   /  4242 {} 16 MiB |"),
        ("|  GPU  PID  Process Name  GTT_MEM  VRAM_MEM  CU % |", "|  0  4242  {}  0.0 B  3.8 GB  0.5 % |"),
        ("|  GPU  PID  Process Name  VRAM_MEM  SDMA |", "|  0  4242  {}  N/A  12 us |"),
    ],
    ids=["xpu-smi", "cnmon", "amd-smi", "amd-smi with times"],
)
def test_a_command_is_replaced_with_its_arguments_and_its_figures_are_kept(heading, row):
    command = "moon.py --pin 8812 0.25"
    assert outputs(f"{heading}\n{row.format(command)}") == [f"{heading}\n{row.format('command1'.ljust(23))}"]
    # The tool may list itself, or may not know a process's name.
    for public in ("x-smi", "N/A", ""):
        text = f"{heading}\n{row.format(public)}"
        assert outputs(text) == [text]


def test_a_row_without_a_heading_is_known_by_its_pid():
    command = " ".join(psutil.Process().cmdline())
    assert outputs(f"{os.getpid()};{command};5", pids=[os.getpid()]) == [f"{os.getpid()};command1;5"]


def test_a_secret_is_replaced_alike_wherever_it_occurs():
    recording = redact(
        "<serial>AB123456</serial><process_name>./moonshot  --go</process_name>",
        "board AB123456 is hot",
        files={"/sys/class/x/serial_number": "AB123456"},
        found={"detail": "not understood: ./moonshot --go on AB123456"},
    )
    assert recording.tools[0].calls[1].stdout == "board 00000001 is hot"
    assert recording.files == {"/sys/class/x/serial_number": "00000001"}
    assert recording.found["detail"] == "not understood: command1 on 00000001"


def test_tags_keys_vendor_names_and_kernel_paths_survive_a_user_or_host_of_that_name():
    report = '<gpu id="0"><gpu_util>nvidia</gpu_util></gpu> {"gpu": 1}'
    files = {"/sys/devices/system/node/node1/cpulist": "0-3", "/sys/fs/cgroup/node1_job/cpu.max": "max"}
    recording = redact(report, files=files, environ={"USER": "gpu", "LOGNAME": "nvidia", "HOSTNAME": "node1"})
    assert recording.tools[0].calls[0].stdout == report
    assert ["node1" in path for path in recording.files] == [True, False]


def test_only_the_cgroups_are_kept_of_the_mounts():
    cgroup = "cgroup2 /sys/fs/cgroup cgroup2 rw 0 0"
    recording = redact(files={"/proc/mounts": f"filer:/moonshot /data nfs rw 0 0\n{cgroup}"})
    assert recording.files == {"/proc/mounts": cgroup}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("x-smi: /data/ann/moon/lib/libc.so.6: too old", "x-smi: /name1/name2/name3/lib/libc.so.6: too old"),
        ("see /8TB/moon/x.log, or /8TB/y.", "see /name1/name2/name3, or /name1/name4."),
        ("cannot open '/srv/moon shot'", "cannot open '/srv/name1'"),
        ("/mnt/Ann Lee/bin: denied", "/mnt/name1/bin: denied"),
        ("PATH=/opt/moon/bin:/usr/bin:~/moon", "PATH=/opt/name1/bin:/usr/bin:~/name1"),
        ("../moon/a, moon/lib/libm.so.6", "../name1/name2, name1/lib/libm.so.6"),
        ("\x1b[1m/srv/moon: 无法打开/srv/月亮", "\x1b[1m/srv/name1: 无法打开/srv/name2"),
        ("<log>/dev/shm/moon</log> file:///srv/moon", "<log>/dev/shm/name1</log> file:///srv/name1"),
        ("/dev/x0 needs moon/x.conf", "/dev/x0 needs name1/name2"),
        ("/srv/lr=0.1,seed=2/moon/x: denied", "/srv/name1/name2/name3: denied"),
        ("(see /srv/2026-01-05T09:30:00/moon)", "(see /srv/name1/name2)"),
        ("/srv/run (old)/[moon]/o'lee/x,/srv/y", "/srv/name1/name2/name3/name4,/srv/name5"),
        (r'{"error": "no file\n/srv/moon"}', r'{"error": "no file\n/srv/name1"}'),
        ("/moon: read-only", "/name1: read-only"),
        ("no $HOME/moon/x in ${WORK}/moon", "no $HOME/name1/name2 in name3/name1"),
        ("cannot reach https://ada:s3cret@licences.moon.example/a?key=1.", "cannot reach https://name1."),
        (
            '{"from": "s3://moon/data", "to": "file:///srv/x"}',
            '{"from": "s3://name1", "to": "file:///srv/name2"}',
        ),
    ],
)
def test_the_private_names_in_a_path_are_replaced(before, after):
    assert outputs(before) == [after]


@pytest.mark.parametrize(
    "text",
    [
        "| N/A  35W /300W | 1MiB / 80MiB | Pwr:Usage/Cap | Used(MB)/Total(MB) | 0 /0/0 | 12/29/2026 |",
        "<a>N/A</a><b/><c>5 KB/s</c>",
        "/dev/nvidia0 /sys/class/drm/card0/device /usr/lib/x86_64-linux-gnu/libcuda.so.1 /usr/bin/x-smi",
    ],
)
def test_tables_and_system_paths_are_kept(text):
    assert outputs(text) == [text]
