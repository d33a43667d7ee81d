"""Real Spark executors, in a cluster on this host. `nox -s spark` installs Spark and runs these."""

import os
import sys

import pytest

from support.shell import ROOT

# Each of the two workers finds another card: the first card 3, and the second card 2.
DISCOVERY = """
    #!/bin/sh
    mkdir "$0.taken" 2>/dev/null && card=3 || card=2
    echo '{"name": "gpu", "addresses": ["'$card'"]}'
"""
JOB = """
import time
from pathlib import Path
from pyspark import TaskContext
from pyspark.sql import SparkSession
from pyspark.sql.functions import pandas_udf
import pandas as pd

meeting = Path("meeting").resolve()
meeting.mkdir()

def placement():
    import subprocess, sys, tensorflow as tf
    gpus, task = len(tf.config.list_logical_devices("GPU")), TaskContext.get()
    (meeting / str(task.partitionId())).touch()
    while len(os.listdir(meeting)) < 2:  # Both tasks must have TensorFlow at once.
        time.sleep(0.1)
    child = [sys.executable, "-m", "tfconf", "apply", "pool", "--", "printenv", "CUDA_VISIBLE_DEVICES"]
    return json.dumps({
        "assigned": [card for gpu in task.resources().values() for card in gpu.addresses],
        "gpus": gpus,
        "mask": os.environ.get("CUDA_VISIBLE_DEVICES"),
        "childs_mask": subprocess.run(child, capture_output=True, text=True).stdout.strip() or None,
        "threads": tf.config.threading.get_intra_op_parallelism_threads(),
    })

spark = SparkSession.builder.getOrCreate()
"""
BY_RDD = "found = spark.sparkContext.parallelize([0, 1], 2).map(lambda _: placement()).collect()"
BY_PANDAS = """
udf = pandas_udf(lambda ids: pd.Series([placement()] * len(ids)), "string")
found = [row[0] for row in spark.range(2, numPartitions=2).select(udf("id")).collect()]
"""


@pytest.fixture
def submit(sh):
    """Returns a function that runs a job on executors. Its result has the executors' stderr too."""

    def run(script, conf, executors=2):
        home = sh.folder / "spark"  # The workers keep their logs under SPARK_HOME.
        home.mkdir()
        installed = sh.run("python", "-c", "import pyspark; print(pyspark.__path__[0])").out.strip()
        for name in os.listdir(installed):
            (home / name).symlink_to(f"{installed}/{name}")
        conf = {"ui.enabled": "false", "driver.host": "127.0.0.1", "executor.memory": "512m"} | conf
        env = {"SPARK_HOME": str(home), "SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost"}
        env |= {"PYSPARK_PYTHON": sys.executable, "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"}
        options = [word for name, value in conf.items() for word in ("--conf", f"spark.{name}={value}")]
        master = f"local-cluster[{executors},{conf.get('executor.cores', 1)},512]"
        result = sh.run(home / "bin/spark-submit", "--master", master, *options, script, env=env)
        return result._replace(err=result.err + "".join(log.read_text() for log in home.glob("work/*/*/stderr")))

    return run


def job(sh, body):
    return sh.script(f"{JOB}{body}\nfor one in found: tell(**json.loads(one))")


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("body", "count"), [(BY_RDD, 2), (BY_PANDAS, "auto")], ids=["an-rdd-with-a-count", "a-pandas-udf"]
)
def test_each_task_gets_its_own_card_and_its_cpus(sh, submit, many_cores, body, count):
    sh.gpus("6144,6144,6144,6144")
    os.chmod(discovery := sh.write("discover", DISCOVERY), 0o755)
    conf = {f"{level}.resource.gpu.amount": 1 for level in ("worker", "executor", "task")}
    conf |= {"worker.resource.gpu.discoveryScript": discovery, "task.cpus": 3, "executor.cores": 3}
    profile = sh.write("p.yaml", f"extends: pool\nworkers: {{count: {count}}}\nthreads: {{affinity: null}}")
    conf |= {"executorEnv.TFCONF_PROFILE": profile, "executorEnv.LD_PRELOAD": many_cores["LD_PRELOAD"]}
    result = submit(job(sh, body), conf)
    assert sorted(result.each_seen, key=str) == [
        {"assigned": [str(card)], "gpus": 1, "mask": str(card), "childs_mask": str(card), "threads": 3}
        for card in (2, 3)
    ]
    assert {card for card, _ in sh.driver_log("context")} == {2, 3}
    assert result.warnings == []


TWO_STAGES = """
from pyspark import SparkContext, TaskContext
import time

meeting = os.path.abspath("meeting")
os.mkdir(meeting)

def placement(stage):
    task = TaskContext.get()
    open(f"{meeting}/{stage}-{task.partitionId()}", "w").close()
    while len(os.listdir(meeting)) < 2 * (stage + 1):  # Both tasks of a stage must have their cards at once.
        time.sleep(0.1)
    import tensorflow as tf
    tf.zeros(1)
    [card] = task.resources()["gpu"].addresses
    return {"assigned": card, "mask": os.environ["CUDA_VISIBLE_DEVICES"], "pid": os.getpid()}

spark = SparkContext()
for stage in range(2):
    for one in spark.parallelize([stage] * 2, 2).map(placement).collect():
        tell(**one)
"""


@pytest.mark.gpu
def test_a_later_task_never_runs_on_an_earlier_tasks_card(sh, submit):
    sh.gpus("2048,2048")
    os.chmod(discovery := sh.write("discover", """#!/bin/sh\necho '{"name": "gpu", "addresses": ["0", "1"]}'"""), 0o755)
    conf = {"worker.resource.gpu.amount": 2, "executor.resource.gpu.amount": 2, "task.resource.gpu.amount": 1}
    conf |= {"worker.resource.gpu.discoveryScript": discovery, "executor.cores": 2, "task.maxFailures": 1}
    result = submit(sh.script(TWO_STAGES), conf | {"executorEnv.TFCONF_PROFILE": "pool"}, executors=1)
    assert [seen["mask"] for seen in result.each_seen] == [seen["assigned"] for seen in result.each_seen]
    assert len({seen["pid"] for seen in result.each_seen}) == 4
    assert sorted(card for card, _ in sh.driver_log("context")) == [0, 0, 1, 1]
    assert result.warnings == []
    assert "Traceback" not in result.err


IN_A_SUBPROCESS = """
import subprocess, sys
from pyspark import SparkContext

code = "import tensorflow as tf; tf.zeros(1); print(tf.config.threading.get_intra_op_parallelism_threads())"
run = lambda _: int(subprocess.check_output([sys.executable, "-c", code]))
tell(threads=SparkContext().parallelize([0], 1).map(run).collect())
"""


@pytest.mark.gpu
def test_a_subprocess_gets_the_share_of_a_task_that_never_imports_tensorflow(sh, submit):
    sh.gpus("2048,2048,2048")
    os.chmod(discovery := sh.write("discover", """#!/bin/sh\necho '{"name": "gpu", "addresses": ["2"]}'"""), 0o755)
    conf = {f"{level}.resource.gpu.amount": 1 for level in ("worker", "executor", "task")}
    conf |= {"worker.resource.gpu.discoveryScript": discovery, "executorEnv.TFCONF_PROFILE": "pool"}
    result = submit(sh.script(IN_A_SUBPROCESS), conf, executors=1)
    assert (result.seen, result.warnings) == ({"threads": [1]}, [])
    assert [card for card, _ in sh.driver_log("context")] == [2]


@pytest.mark.gpu
def test_without_gpu_scheduling_one_warning_asks_for_a_count(sh, submit):
    sh.gpus("6144,6144")
    result = submit(job(sh, BY_RDD), {"executorEnv.TFCONF_PROFILE": "pool"})
    assert [seen["threads"] for seen in result.each_seen] == [1, 1]
    [warning] = result.warnings
    assert "Spark has assigned them no GPU" in warning
    assert "set workers.count to their number" in warning


@pytest.mark.tensorflow
def test_the_example(submit):
    result = submit(ROOT / "examples/spark_inference.py", {"executorEnv.TFCONF_PROFILE": "pool"})
    assert "sum of scores: 999000.0" in result.out
    assert result.warnings == []
