"""A slip gets the advice that mends it, and a word that is no slip gets no guess."""

import pytest

from tfconf.cli.main import parse
from tfconf.cli.usage import FLAGS
from tfconf.profile import host_file, loader

from support.plans import read, refusal, save, values

pytestmark = pytest.mark.usefixtures("here")


def warnings_of(text):
    save(".", {"p.yaml": text})
    return list(map(str, loader.load("p.yaml", None, {})[1]))


@pytest.fixture
def usage_error(capsys):
    def complaint(line):
        with pytest.raises(SystemExit, match="2"):
            parse(line.split())
        return capsys.readouterr().err.splitlines()[-1]

    return complaint


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("extends: gpu_prod", '"gpu-prod"'),
        ("extends: determinstic", '"deterministic"'),
        ("thread: {}", '"threads"'),
        ("gpu: {}", '"gpus"'),
        ("threads: {intraOp: 1}", '"intra_op"'),
        ("threads: {afinity: 1}", '"affinity"'),
        ("gpus: {grwoth: true}", '"memory.growth"'),
        ("memory_limit: 4GiB", '"memory.limit"'),
        ("threads: {blas: atuo}", '"auto"'),
        ("logging: {level: warn}", '"warning"'),
        ("runtime: {precision: mixed_flaot16}", '"mixed_float16"'),
        ("logging: {level: 0}", '"info"'),
        ("logging: {level: 1}", '"warning"'),
        ("logging: {level: 2}", '"error"'),
        ("logging: {level: 3}", '"fatal"'),
        ("logging: {level: 10}", '"debug"'),
        ("logging: {level: 40}", '"error"'),
        ("logging: {level: CRITICAL}", '"fatal"'),
        ("runtime: {precision: 32}", '"float32"'),
    ],
)
def test_a_likely_slip_is_offered_what_was_meant(text, meant):
    assert refusal(read, text).endswith(f"; did you mean {meant}?")


@pytest.mark.parametrize(
    "text",
    [
        "extends: tpu",
        "extends: cpu-prod",
        "extends: gpu-test",
        "training: {}",
        "threads: {max: 1}",
        "memory: {fraction: 1}",
        "runtime: {precision: float16}",
        "runtime: {precision: mixed_float32}",
        "runtime: {interrupt: 3}",
        "preload: {presets: cudnn}",
        "preload: {allocator: malloc}",
        "logging: {level: 7}",
        "gpus: {visible: auto}",
    ],
)
def test_another_word_gets_the_choices_and_no_guess(text):
    complaint = refusal(read, text)
    assert "did you mean" not in complaint
    assert "choose from" in complaint or "expected" in complaint


def test_an_unknown_variable_of_ours_gets_no_guess():
    assert "unset it" in refusal(values, {}, TFCONF_THREADS_COUNT="1")


@pytest.mark.parametrize(
    ("key", "typed", "advice"),
    [
        ("preload.presets", "cuda, tensorrt", "write a list as [cuda, tensorrt]"),
        ("memory.split", "1GiB,2GiB", "write a list as [1GiB, 2GiB]"),
        ("memory.limit", "512,512", "write a list as [512, 512]"),
        ("cluster.workers", "a:1,b:1", "write a list as [a:1, b:1]"),
        ("memory.limit", "1,5GiB", "write a number with no comma"),
        ("memory.limit", "4,096", "write a number with no comma"),
    ],
)
def test_commas_are_told_from_a_list(key, typed, advice):
    assert advice in refusal(read, key.replace(".", ":\n  ") + f": {typed}")
    assert advice in refusal(values, {}, [f"{key}={typed}"])


@pytest.mark.parametrize("key", ["paths", "ops", "libraries"])
def test_commas_in_what_may_be_one_name_get_a_warning(key):
    [warning] = warnings_of(f"preload:\n  {key}: /a, /b")
    assert "write a list as [a, b]" in warning
    assert warnings_of(f"preload:\n  {key}: ['/a,b']") == []


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("threads: {intra_op:4}", 1),
        ("threads: {blas: 1, intra_op:4}", 1),
        ("env: {A:/tmp}", 1),
        ("logging: {vmodule: {gpu_device:2}}", 1),
        ("preload: {libraries: [{name: z, version:1}]}", 1),
        ("extends:cpu", 1),
        ("threads:\n  intra_op:4", 2),
        ("logging:\n  vmodule:\n    gpu_device:2", 3),
        ("threads:\n  intra_op:4\n  inter_op: 2", 2),
        ("threads:\n  inter_op: 2\n  intra_op:4\n", 3),
    ],
)
def test_a_missing_space_after_a_colon_is_named(text, line):
    [complaint] = refusal(read, text).splitlines()
    assert complaint.startswith(f"p.yaml:{line}:")
    assert "a space is missing after the colon" in complaint


def test_a_missing_space_does_not_drop_a_field_of_a_host_file():
    save(".", {"h.yaml": "cpus: 8\ngpus: [{memory:16GiB}]"})
    assert host_file.read("h.yaml")["gpus"] == [{"memory": 16384, "count": 1}]


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("TF_ENABLE_ONEDNN_OPT", '"TF_ENABLE_ONEDNN_OPTS"? The key runtime.onednn sets that'),
        ("TF_CPP_MIN_LOGLEVEL", '"TF_CPP_MIN_LOG_LEVEL"?'),
        ("TF_NUM_INTRA_OP_THREADS", '"TF_NUM_INTRAOP_THREADS"?'),
        ("CUDA_VISIBLE_DEVICE", '"CUDA_VISIBLE_DEVICES"? The key gpus.visible'),
        ("XLA_FLAG", '"XLA_FLAGS"?'),
        ("keras_backnd", '"KERAS_BACKEND"?'),
    ],
)
def test_a_near_miss_of_a_variable_gets_a_warning(name, advice):
    [warning] = warnings_of(f"env: {{{name}: 0}}")
    assert f"did you mean {advice}" in warning


@pytest.mark.parametrize(
    "name",
    ["TF_GPU_THREAD_MODE", "TF_GPU", "KERAS", "KMP_NUM_THREADS", "HIP_VISIBLE_DEVICES", "TF_ENABLE_ZENDNN_OPTS", "A"],
)
def test_another_variable_gets_none(name):
    assert warnings_of(f"env: {{{name}: 0}}") == []


def test_a_mistyped_flag_of_any_command_is_offered_the_right_one(usage_error):
    for commands, flag, _ in FLAGS:
        for command in commands.split() if flag.startswith("--") else []:
            for slip in (flag + flag[-1], flag.upper() + "=1", f"--{flag.replace('-', '')}s"):
                line = f"validate cpu {slip}" if command == "validate" else f"{command} {slip}"
                assert usage_error(line).endswith(f'did you mean "{flag}"?')


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("apply cpu --dryrun", 'did you mean "--dry-run"?'),
        ("aply cpu", 'did you mean "apply"?'),
        ("--verison", 'did you mean "--version"?'),
        ("tune --allow numeric -- true", 'did you mean "numerics"?'),
        ("train", "choose from apply, validate"),
        ("show --dry-run", "see `tfconf show --help`"),
        ("apply cpu python train.py --sets", "put -- before a command to run"),
        ("apply cpu, debug", "put no space after the comma"),
    ],
)
def test_a_mistake_on_the_command_line_gets_its_own_advice(usage_error, line, advice):
    assert advice in usage_error(line)


def test_the_help_of_tune_says_how_often_the_job_runs(sh):
    assert "Run COMMAND dozens of times" in sh.tfconf("tune", "--help").out
