"""Reading batch files as people save them, and refusing lines that would run wrongly."""

import codecs
import subprocess
import tracemalloc

import pytest

from hwlease import UsageError
from hwlease.features.batch import file, lines
from hwlease.features.batch.file import BatchFile
from hwlease.features.batch.shell import Shell

TEXT = "# a sweep\necho 'é 训练'\n\n  echo b \\\n    c\n\t# indented\necho d\n"
JOBS = [("echo 'é 训练'", 2), ("echo b c", 4), ("echo d", 7)]
WINDOWS = TEXT.replace("\n", "\r\n")
FORMS = {
    "plain": TEXT.encode(),
    "CRLF": WINDOWS.encode(),
    "CR": TEXT.replace("\n", "\r").encode(),
    "CRLF converted twice": TEXT.replace("\n", "\r\r\n").encode(),
    "mixed line ends": TEXT.replace("\n", "\r\n", 4).encode(),
    "BOM": WINDOWS.encode("utf-8-sig"),
    "two files with BOMs, joined": ("\ufeff" + TEXT.replace("echo d", "\ufeffecho d")).encode(),
    "UTF-16 LE": codecs.BOM_UTF16_LE + WINDOWS.encode("utf-16-le"),
    "UTF-16 BE": codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    "UTF-16 LE without a BOM": WINDOWS.encode("utf-16-le"),
    "UTF-32 BE": codecs.BOM_UTF32_BE + TEXT.encode("utf-32-be"),
    "UTF-32": TEXT.encode("utf-32"),
    "no final newline": TEXT.rstrip().encode(),
    "DOS end mark": WINDOWS.encode() + b"\x1a",
    "indented": "".join(f"\t {line}" for line in TEXT.splitlines(keepends=True)).encode(),
    "trailing spaces": (TEXT.replace(" d\n", " d \t\n") + "  \n").encode(),
    "Latin-1 in a comment": TEXT.encode().replace(b"sweep", b"caf\xe9"),
}

SETTINGS = (
    "N=$((1 + 2))",
    "cd runs || exit 1",
    "mkdir -p runs && cd runs",
    "conda activate x",
    "module load cuda 2>/dev/null",
    "unset X",
    "set -euo pipefail",
    "ulimit -n 4096",
    "A=1; B=2 # both",
)
SETTINGS_THAT_RUN_SOMETHING = (
    "D=$(date +%s)",
    "D=`date`",
    "LOSS=$(train)",
    "export A=$(pwd)",
    'cd "$(dirname "$0")"',
    'ROOT="$(cd "$(dirname "$0")" && pwd)"',
    "A=$(echo a | tr a b >&2)",
    "DIRS=(data $(dirname $(pwd)))",
    ". ./vars.sh",
    "source train.sh",
    "source venv/bin/activate",
    'source "$HOME/.bashrc" && conda activate x',
)


@pytest.fixture
def read(tmp_path):
    def jobs_in(content):
        (tmp_path / "jobs.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
        return [(command[-1], line) for command, line in BatchFile(str(tmp_path / "jobs.txt"))]

    return jobs_in


@pytest.mark.parametrize("form", FORMS)
def test_every_saved_form_gives_the_same_jobs(read, form):
    assert read(FORMS[form]) == JOBS


@pytest.mark.parametrize(
    "text",
    [
        "printf '<%s>' a\\\nb",
        "printf '<%s>' a\\\n  b \\\n\\\n c",
        "printf '<%s>' \"a \\\n  # b\"",
        "printf '<%s>' a\\  \\\n  b",
        "printf '<%s>' a\\\\",
        "printf '<%s>' a#b '#' c # it's a comment \\",
        'printf \'<%s>\' "$(echo "it\'s")"',
        "printf '<%s>' $((1<<2)) '<<EOF' a\\& '“a”' 1–2",  # noqa: RUF001
        "for i in 1 2; do \\\n  echo $i; \\\ndone",
        "true && \\\n  echo a & wait",
        "A=1 printenv A",
        "cd / && pwd",
        'echo "$(echo a \\\n  b)" "\\ # a"',
        "echo 他说“你好” it’s",  # noqa: RUF001
        "cd /; pwd",
        "export A=1; printenv A",
        "ulimit -n",
        "umask",
        "A=1 >&2 echo a",
        "cd / || exit 1; echo a",
    ],
)
def test_a_job_does_what_its_lines_would_in_a_script(read, text):
    (command, _), last = read(f"{text}\necho last\n")
    ours, scripts = (subprocess.run(Shell().command(each), capture_output=True) for each in (command, text))
    assert (ours.returncode, ours.stdout, ours.stderr) == (0, scripts.stdout, scripts.stderr)
    assert last[0] == "echo last"


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        (b"echo a \\ \n b", "a space follows"),
        (b"echo a \\", "nothing follows"),
        (b"echo a \\\n\necho b", "nothing follows"),
        (b"echo a \\\n # --flag \\\n b", "a comment follows"),
        (b"echo 'a\nb'", "cannot parse"),
        (b"echo 'a \\\nb'", "cannot parse"),
        (b"true &&\necho a", "cannot parse"),
        (b"echo a | # next\ncat", "cannot parse"),
        (b"for i in 1 2\ndo\necho $i\ndone", "cannot parse"),
        (b"f() {\necho a\n}", "cannot parse"),
        (b"sleep 9 & # later", "ends in &"),
        (b"cat <<'EOF'\necho a\nEOF", "here-document"),
        (b"cd runs\necho a", "would not affect other lines"),
        (b"export A=1\necho $A", "would not affect other lines"),
        (b"A='1 2'\necho $A", "would not affect other lines"),
        *((line.encode(), "it would not affect other lines") for line in SETTINGS),
        (b"--lr 1", "begins with -"),
        (b"train opt=(a,b)", "cannot parse it .*put in quotes"),
        (b"echo $(date\necho a)", "cannot parse"),
        (b'echo "$(date"', "cannot parse"),
        (b"echo `date\necho a`", "cannot parse"),
        (b"echo ${A\necho a}", "cannot parse"),
        (b"train >", "cannot parse"),
        (b"train > > log", "cannot parse"),
        (b"echo it's\necho it's", "cannot parse"),
        (b'echo "a\necho b"', "cannot parse.*end its lines with"),
        (b"{ echo a\necho b; }", "cannot parse.*on one line"),
        (b"for i in 1 2; do\n  A=$i\ndone", "cannot parse.*on one line"),
        ("train --name=\u201ca\u201d".encode(), "quotation mark"),
        (b"echo caf\xe9", "0xe9 is not UTF-8"),
        (b"echo a\recho b\n", "control character"),
        (b"echo \x1b[2J", "control character"),
        ("echo a".encode("utf-16-le"), "NUL byte"),
        (b"# a comm\0\0\0\0cho a", "NUL byte"),
        ("echo\xa0a".encode(), "no-break space"),
        ("echo \u201ca b\u201d".encode(), "quotation mark"),
        ("train \u2013lr 1".encode(), "en dash"),
        pytest.param(b"echo " + "é".encode() * 70_000, "128 KiB", id="long"),
    ],
)
def test_what_is_ambiguous_names_its_line_and_cause(read, rest, cause):
    with pytest.raises(UsageError, match=f"jobs.txt, line 3: .*{cause}"):
        read(b"echo fine\n\n" + rest)


@pytest.mark.parametrize("text", ["train \\\n  --a 1\n  --lr 1", "# train \\\n  --a 1 \\\n  --b 2"])
def test_a_broken_continuation_is_refused(read, text):
    with pytest.raises(UsageError, match="begins with -"):
        read(text)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("ssh other true; export CUDA_VISIBLE_DEVICES=0; train", "overrides the lease"),
        ("SSH=/usr/bin/ssh CUDA_VISIBLE_DEVICES=0 train", "overrides the lease"),
        ("CUDA_VISIBLE_DEVICES=0 train", "overrides the lease"),
        ("env -u A B=1 HIP_VISIBLE_DEVICES='0,1' train", "overrides the lease"),
        ('nohup /usr/bin/env "ZE_AFFINITY_MASK=1" train', "overrides the lease"),
        ("cd runs && export ASCEND_RT_VISIBLE_DEVICES=2; train", "overrides the lease"),
        ("if true; then (time MUSA_VISIBLE_DEVICES=all train); fi", "overrides the lease"),
        ("timeout 5 bash -ec 'cd a; CUDA_VISIBLE_DEVICES=0 train'", "overrides the lease"),
        ("for g in 0 1; do CUDA_VISIBLE_DEVICES=$g train; done", "overrides the lease"),
        ("CUDA_VISIBLE_DEVICES=$(({job} % 4)) train", "overrides the lease"),
        ("CUDA_VISIBLE_DEVICES=$HWLEASE_JOB train", "overrides the lease"),
        ('CUDA_VISIBLE_DEVICES="${GPU:-0}" train', "overrides the lease"),
        ("CUDA_VISIBLE_DEVICES=$1 train", "overrides the lease"),
        ("CUDA_VISIBLE_DEVICES=$(nvidia-smi | pick-free) train", "overrides the lease"),
        ("loss=$(CUDA_VISIBLE_DEVICES=0 train) && echo $loss", "overrides the lease"),
        ("make CUDA_VISIBLE_DEVICES=0 train", "overrides the lease"),
        ("deepspeed --master_port 29612 --num_gpus 2 train.py", "--num_gpus 2 overrides the lease"),
        ("cd a && uv run deepspeed --include='localhost:1' train.py | tee log", "overrides the lease"),
        ("env/bin/deepspeed --no_python -i localhost:0,1 hwlease pin -- train", "overrides the lease"),
        ("uv run --frozen deepspeed --num_gpus 2 $SCRIPT", "overrides the lease"),
        ("A=1 deepspeed --num_gpus $(echo $CUDA_VISIBLE_DEVICES | wc -w) train.py", "overrides the lease"),
        ("accelerate launch --multi_gpu --gpu_ids 0,1 -m train", "write --gpu_ids all"),
        ("nice make -C runs train CUDA_VISIBLE_DEVICES=0,1", "overrides the lease"),
        ("mpirun -n 2 -x CUDA_VISIBLE_DEVICES=0,1 train", "overrides the lease"),
        ("apptainer exec --nv --env CUDA_VISIBLE_DEVICES=0 image train", "overrides the lease"),
        ("wait", "would not hold back"),
        ("serve & train", "&& wait"),
        ("serve & train --wait 5 'wait'", "&& wait"),
        ("a & wait; b & c", "&& wait"),
        ("(train &)", "&& wait"),
        ("train \\ # why", "move the comment"),
        ("train \\\n  a=1\\\t # why", "move the comment"),
        *(
            (line, "would not affect other lines.*is (itself )?the job")
            for line in SETTINGS_THAT_RUN_SOMETHING
        ),
    ],
)
def test_a_line_that_would_run_wrongly_is_refused_with_a_fix(read, line, cause):
    with pytest.raises(UsageError, match=f"line 2: .*{cause}"):
        read(f"true\n{line}\ntrain")


@pytest.mark.parametrize(
    "line",
    [
        "accelerate launch --gpu_ids all train.py --gpu_ids 0",
        "accelerate launch --gpu_ids $CUDA_VISIBLE_DEVICES train.py",
        "deepspeed --master_port 29612 train.py --num_gpus 2 -e 10",
        "deepspeed --module train --num_gpus 2",
        "python train.py deepspeed --num_gpus 2 model.py",
        "train --engine deepspeed --num_gpus 2 model.py",
        "uv pip install deepspeed -i wheels torch",
        "OUT=runs/deepspeed ./train -e 10 --config c.py",
        "timeout 1h python -m tool runs/deepspeed -i in.json cfg.py",
        "deepspeed $SCRIPT --num_gpus 2",
        'HIP_VISIBLE_DEVICES="$CUDA_VISIBLE_DEVICES" train # not CUDA_VISIBLE_DEVICES=0',
        "for g in 0 1; do CUDA_VISIBLE_DEVICES=$(echo $CUDA_VISIBLE_DEVICES | cut -d, -f$g) a; done",
        "CUDA_VISIBLE_DEVICES= prepare && env CUDA_VISIBLE_DEVICES=-1 train",
        "grep CUDA_VISIBLE_DEVICES=0 log",
        "make train CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES",
        "sh -c 'HIP_VISIBLE_DEVICES=$1 train' sh $CUDA_VISIBLE_DEVICES",
        "mkdir -p runs",
        "mkdir -p runs && loss=$(train > runs/log)",
        "CUDA_VISIBLE_DEVICES=$(printenv CUDA_VISIBLE_DEVICES | cut -d, -f1) train",
        "mkdir -p runs && cd runs && train",
        "wait-for-data && train",
        "env A=1 train --note 'CUDA_VISIBLE_DEVICES=0 was slow'",
        "a & b && wait $!",
        "serve & train && kill $!",
        "serve & train && /bin/kill $!",
        "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES=1 train",
        "timeout 1h /usr/bin/ssh other env CUDA_VISIBLE_DEVICES=0 train",
        "sudo docker run --gpus device=$CUDA_VISIBLE_DEVICES image sh -c 'CUDA_VISIBLE_DEVICES=0 train'",
        "submit --mode local CUDA_VISIBLE_DEVICES=0",
        "trap 'kill $!' EXIT; serve & train",
        "a && b 2>&1 >&2 'c & d' $((1 & 2))",
        "conda run -n x train",
        "module list",
        'SEED=$(date +%s) train --out "$(dirname $(pwd))"',
        'cd "$(dirname $(pwd))" && train',
        "source venv/bin/activate && train",
        "set > variables.txt",
        "export-model --to onnx",
    ],
)
def test_a_real_job_is_not_refused(read, line):
    assert read(line) == [(line, 1)]


def test_each_continued_line_is_scanned_once(read, monkeypatch):
    scanned, mask = [], file.Quoting.mask
    monkeypatch.setattr(
        file.Quoting, "mask", lambda self, text: scanned.append(len(text)) or mask(self, text)
    )
    text = "echo \\\n" + '"a" \\\n' * 500 + "b"
    assert read(text) == [("echo " + '"a" ' * 500 + "b", 1)]
    assert sum(scanned) < 2 * len(text)


def test_a_file_is_not_held_in_memory(tmp_path):
    (tmp_path / "jobs.txt").write_text(f"# {'é' * 500}\r\n" * 30_000 + "true")
    tracemalloc.start()
    try:
        assert [line for _, line in BatchFile(str(tmp_path / "jobs.txt"))] == [30_001]
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()


def test_one_run_of_the_shell_checks_a_valid_file_and_the_first_mistake_is_found(read, monkeypatch):
    runs, run = [], subprocess.run
    monkeypatch.setattr(
        subprocess, "run", lambda *args, **options: runs.append(args) or run(*args, **options)
    )
    jobs = [f'A={number} train "$(echo "it\'s")" | tee log' for number in range(1000)]
    assert (len(read("\n".join(jobs))), len(runs)) == (1000, 1)
    jobs[700] = jobs[900] = "train |"
    with pytest.raises(UsageError, match="line 701: "):
        read("\n".join(jobs))


def test_a_mistake_inside_double_brackets(read):
    if not Shell().is_bash:
        pytest.skip("needs bash")
    with pytest.raises(UsageError, match="line 1: the shell cannot parse"):
        read("[[ -e a b ]] && train")


def test_without_bash_its_syntax_is_not_run_as_something_else(read, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match=r"line 1: bash is not on PATH.*> FILE 2>&1"):
        read("train &> log")
    assert read("train '&>' > log 2>&1")
    with pytest.raises(UsageError, match="install bash"):
        read("train {1..3}")


def test_damaged_utf16_names_its_line(read):
    with pytest.raises(UsageError, match=r"line 2: its UTF-16.* is damaged"):
        read("echo a\necho b".encode("utf-16")[:-1])


def test_checking_a_line_does_not_run_it(read, tmp_path):
    assert read(f'touch {tmp_path}/ran "$(echo "it\'s")"')
    assert not (tmp_path / "ran").exists()


def test_a_file_without_commands_is_refused(read, tmp_path):
    with pytest.raises(UsageError, match="has no commands"):
        read("# nothing\n\n")
    with pytest.raises(UsageError, match="Is a directory"):
        BatchFile(str(tmp_path))


def test_limits_of_size(read, monkeypatch):
    monkeypatch.setattr(file, "MOST_JOBS", 2)
    monkeypatch.setattr(lines, "LARGEST_FILE_MIB", 1)
    assert len(read("true\n" * 2)) == 2
    with pytest.raises(UsageError, match=r"line 3: .* at most 2 jobs"):
        read("true\n" * 3)
    with pytest.raises(UsageError, match="larger than 1 MiB"):
        read("# a comment\n" * 100_000)
    monkeypatch.undo()
    with pytest.raises(UsageError, match="longer than 128 KiB"):
        BatchFile("/dev/zero")
