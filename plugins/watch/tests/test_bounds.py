import pytest

from .readings import JOB, SHARE, UNREAD, WHOLE, Watched, in_container, use

OVER = use(50, mib=30720)


def test_two_readings_in_a_row_stop_a_job_that_is_over_its_share():
    job = Watched(SHARE, enforce=True)
    for shown in (OVER, use(50, mib=20480), OVER, UNREAD, OVER):
        assert not job.read(shown).stop_reason
    assert job.read(OVER).stop_reason == "over its share of 20 GiB on acme:0, with 30 GiB"


def test_a_share_whose_size_was_unknown_at_the_grant_and_a_slight_excess():
    job = Watched(SHARE.replace(memory_mib=None), enforce=True).read_for(5, use(50, mib=20490))
    assert job.stop_reason == "over its share of 20 GiB on acme:0, with 10 MiB more"


def test_without_the_flag_each_kind_of_breach_gets_one_warning():
    job = Watched(SHARE)
    for mib in range(30720, 40000, 1024):
        job.read(use(50, mib), outside=(use(9, index=1), use(9, index=2)))
    assert not job.stop_reason and job.warnings == [
        "the job is over its share of 20 GiB on acme:0, with 31 GiB; `--enforce` would stop it",
        "the job is on acme:1, which is outside its lease; `--enforce` would stop it",
    ]


def test_another_jobs_memory_never_counts():
    job = Watched(SHARE, enforce=True).read_for(10, use(50, mib=100, others_mib=70000))
    assert (job.stop_reason, job.warnings) == (None, [])


@pytest.mark.parametrize("shown", [in_container(50, used_mib=70000), use(50, mib=None, others_mib=70000)])
def test_it_says_that_it_cannot_judge_but_only_if_asked_to_enforce(shown):
    job = Watched(SHARE, enforce=True).read_for(10, shown)
    [warning] = job.warnings
    assert warning.startswith("cannot judge whether the job keeps to its ") and not job.stop_reason
    assert Watched(SHARE).read_for(10, shown).warnings == []


@pytest.mark.parametrize(
    ("leased", "outside", "is_stopped"),
    [
        (use(50), use(9, index=1), True),
        (use(0, mib=0), use(9, mib=None, index=1), True),
        (use(50, mib=None), use(9, mib=None, index=1), False),
        (use(50), use(9, index=1, passive_pids=[JOB]), False),
        (use(50), use(9, index=1)._replace(job_memory_mib=0), False),
    ],
    ids=["at work", "without sizes", "listed everywhere", "passive", "no memory"],
)
def test_a_device_outside_the_lease(leased, outside, is_stopped):
    job = Watched(WHOLE, enforce=True).read_for(5, leased, outside=(outside,))
    assert job.stop_reason == ("on acme:1, which is outside its lease" if is_stopped else None)
