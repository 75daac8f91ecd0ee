import re

import pytest

from sagemaker_tfs import resources, settings
from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.settings import Variables
from sagemaker_tfs.supervisor import devices
from tests.support.servers import ROOT, write


def load(**variables):
    return settings.load(Variables(variables))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SAGEMAKER_BIND_TO_PORT", "http"),
        ("SAGEMAKER_BIND_TO_PORT", "70000"),
        ("SAGEMAKER_SAFE_PORT_RANGE", "9000-8000"),
        ("SAGEMAKER_TFS_ENGINE", "torch"),
        ("SAGEMAKER_TFS_INSTANCE_COUNT", "0"),
        ("SAGEMAKER_TFS_TIMEOUT_SECONDS", "nan"),
        ("SAGEMAKER_TFS_ENABLE_BATCHING", "maybe"),
        ("SAGEMAKER_TFS_EXTRA_ARGS", "--num_load_threads 2"),
        ("SAGEMAKER_TFS_FRACTIONAL_GPU_MEM_MARGIN", "1.5"),
        ("SAGEMAKER_TFS_GRPC_PORT", "8080"),
        ("SAGEMAKER_GUNICORN_WORKER_CLASS", "tornado"),
    ],
)
def test_a_bad_value_is_named(name, value):
    with pytest.raises(SetupError, match=f"{name} must be .*{re.escape(value)}"):
        load(**{name: value})


@pytest.mark.parametrize(
    ("variables", "timeout", "load_timeout"),
    [
        ({}, 60, 60),
        ({"SAGEMAKER_BATCH": "True"}, 3600, 60),
        ({"SAGEMAKER_TFS_ENGINE": "neuron"}, 60, 300),
        (
            {
                "SAGEMAKER_GUNICORN_TIMEOUT_SECONDS": "90",
                "SAGEMAKER_NGINX_PROXY_READ_TIMEOUT_SECONDS": "70",
            },
            90,
            90,
        ),
        ({"SAGEMAKER_GUNICORN_TIMEOUT_SECONDS": "90", "SAGEMAKER_TFS_TIMEOUT_SECONDS": "5"}, 5, 60),
        ({"SAGEMAKER_TFS_WAIT_TIME_SECONDS": "7"}, 60, 7),
    ],
)
def test_timeouts(variables, timeout, load_timeout):
    parsed = load(**variables)
    assert (parsed.timeout, parsed.load_timeout) == (timeout, load_timeout)


def test_defaults_follow_the_cpu_quota(monkeypatch):
    monkeypatch.setattr(resources, "cpu_count", lambda: 8)
    parsed = load(SAGEMAKER_TFS_ENABLE_BATCHING="true", SAGEMAKER_TFS_NGINX_LOGLEVEL="notice")
    assert (parsed.workers, parsed.script.processes, parsed.batching.threads) == (4, 1, 8)
    assert load(SAGEMAKER_GUNICORN_WORKERS="3").script.processes == 3


def test_every_variable_is_documented():
    source = "".join(path.read_text() for path in ROOT.glob("sagemaker_tfs/**/*.py"))
    used = set(re.findall(r"\b(?:SAGEMAKER|NEURON\w*?)_[A-Z_]+", source))
    documented = set(re.findall(r"\b[A-Z][A-Z_]+", (ROOT / "docs/settings.md").read_text()))
    assert {name for name in used if "AMZN" not in name} - documented == set()


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/pod/box\n",
            "sys/fs/cgroup/pod/box/cpu.max": "max 100000",
            "sys/fs/cgroup/pod/cpu.max": "50000 100000",
            "sys/fs/cgroup/pod/memory.max": "1000",
            "sys/fs/cgroup/pod/memory.current": "700",
            "sys/fs/cgroup/pod/memory.stat": "inactive_file 100\n",
        },
        {
            "proc/self/cgroup": "4:memory:/docker/abc\n1:cpu,cpuacct:/docker/abc\n",
            "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "100000\n",
            "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000",
            "sys/fs/cgroup/memory/memory.usage_in_bytes": "700",
            "sys/fs/cgroup/memory/memory.stat": "total_inactive_file 100\n",
        },
    ],
    ids=["v2", "v1"],
)
def test_cgroups(tmp_path, files):
    for name, text in files.items():
        write(tmp_path / name, text)
    assert resources.cpu_count(tmp_path) == 1
    assert resources.memory(tmp_path) == (600, 1000)


@pytest.mark.parametrize(
    ("gpus", "engines", "visible", "fraction"),
    [
        ([], 2, [None, None], None),
        (["0"], 1, [None], None),
        (["0"], 2, [None, None], "0.4"),
        (["2", "5"], 4, ["2", "5", "2", "5"], "0.2"),
    ],
)
def test_gpus(gpus, engines, visible, fraction):
    shares = devices.share_gpus(gpus, engines, margin=0.2)
    assert [share.environment.get("CUDA_VISIBLE_DEVICES") for share in shares] == visible
    flags = (f"--per_process_gpu_memory_fraction={fraction}",) if fraction else ()
    assert {share.flags for share in shares} == {flags}


TOTAL, VISIBLE = "NEURON_CORE_HOST_TOTAL", "NEURON_RT_VISIBLE_CORES"
EACH, GROUPS = "NEURON_RT_NUM_CORES", "NEURONCORE_GROUP_SIZES"


@pytest.mark.parametrize(
    ("variables", "engines", "expected"),
    [
        ({}, None, [None]),
        ({}, 2, ["0", "1"]),
        ({TOTAL: "3"}, None, ["0", "1", "2"]),
        ({TOTAL: "4"}, 2, ["0-1", "2-3"]),
        ({TOTAL: "5", EACH: "2"}, None, ["0-1", "2-3"]),
        ({TOTAL: "4", GROUPS: "2"}, None, ["0-1", "2-3"]),
        ({TOTAL: "4", GROUPS: "1,2,1"}, None, ["0", "1-2", "3"]),
        ({TOTAL: "16", VISIBLE: "4-7", EACH: "2", GROUPS: "4"}, None, ["4-5", "6-7"]),
        ({VISIBLE: "0,2-3", EACH: "2"}, None, ["2-3"]),
        ({EACH: "4"}, None, ["0-3"]),
    ],
)
def test_neuron_cores(variables, engines, expected):
    shares = devices.share_neuron_cores(Variables(variables), engines)
    assert [share.environment.get(VISIBLE) for share in shares] == expected


@pytest.mark.parametrize(
    ("variables", "engines"),
    [
        ({TOTAL: "2", EACH: "4"}, None),
        ({TOTAL: "2"}, 3),
        ({VISIBLE: "3-1"}, None),
        ({TOTAL: "2", VISIBLE: "2"}, None),
    ],
)
def test_impossible_neuron_splits(variables, engines):
    with pytest.raises(SetupError, match="NEURON"):
        devices.share_neuron_cores(Variables(variables), engines)
