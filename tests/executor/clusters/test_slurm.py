"""A real Slurm on two hosts, with tfconf outside srun. alpha is the login node."""

import pytest

from support.shell import SUPPORT

pytestmark = [pytest.mark.slurm, pytest.mark.two_cpus, pytest.mark.without_keras]
WORKER = """
import tensorflow as tf
tell(host=os.uname().nodename, gpus=touch_gpus(), mask=os.environ.get("CUDA_VISIBLE_DEVICES"),
     threads=tf.config.threading.get_intra_op_parallelism_threads())
"""
FREE = "tfconf apply --set gpus.visible=free --set threads.intra_op=auto"


@pytest.mark.gpu
def test_a_login_node_with_no_card_starts_a_gpu_job(sh, hosts):
    hosts.cards["alpha"] = ""
    sh.write("job.sh", "#!/bin/sh\nsrun true")
    apply = "tfconf apply gpu-prod --"
    result = hosts.run(f"{apply} srun -w beta python {sh.script(WORKER)}; {apply} sh job.sh", slurm=True, code=1)
    assert result.seen["host"] == "beta"
    assert result.seen["gpus"] == 1
    assert result.warnings == []
    assert "no usable GPU" in result.err
    assert "to run on a GPU node, use `srun tfconf apply PROFILE -- ...`" in result.err


def test_the_login_nodes_lease_threads_and_mask_stay_out_of_it(sh, hosts):
    hosts.cards["alpha"] = "12288,12288:9000"
    sh.write("wait", "touch running; until [ -e tried ]; do sleep 0.1; done")
    script = f"""
        {FREE} --set env.NOTE=arrives -- srun -w beta printenv >variables
        {FREE} -- srun -w beta sh wait &
        until [ -e running ]; do sleep 0.1; done
        {FREE} -- printenv CUDA_VISIBLE_DEVICES
        touch tried; wait
    """
    result = hosts.run(script, slurm=True)
    assert result.out == "0\n"
    variables = dict(line.partition("=")[::2] for line in (sh.folder / "variables").read_text().splitlines())
    assert variables["NOTE"] == "arrives"
    assert "CUDA_VISIBLE_DEVICES" not in variables
    assert "TF_NUM_INTRAOP_THREADS" not in variables
    [warning] = result.warnings
    assert "printenv is not Python, so it will lack gpus.visible, memory.growth, threads.intra_op" in warning
    assert "use `srun tfconf apply PROFILE -- ...`" in warning


@pytest.mark.gpu
def test_a_python_task_started_by_a_script_leases_on_its_own_host(sh, hosts):
    # The script has leased alpha's first card. On beta, the card with the same simulated UUID is busy.
    hosts.cards["beta"] = "6144:5000,6144"
    sh.write("job.sh", f"srun -w beta python {sh.script(WORKER)}")
    result = hosts.run(f"{FREE} -- sh job.sh", slurm=True)
    assert result.seen == {"host": "beta", "gpus": 1, "mask": "1", "threads": 1}


def test_a_launcher_that_drops_the_profile_is_named(sh, hosts):
    sh.write("job.sh", "#!/bin/sh\nsrun -w beta /bin/sh -c 'echo [$__TFCONF_HANDOFF]'")
    script = """
        tfconf apply cpu -- srun --export=NONE -w beta /bin/sh -c 'echo "[$__TFCONF_HANDOFF]"'
        SLURM_EXPORT_ENV=NONE tfconf apply cpu -- sh job.sh
        tfconf apply cpu -- srun --export=ALL,A=1 -w beta sh -c 'echo $CUDA_VISIBLE_DEVICES'
    """
    result = hosts.run(script, slurm=True)
    assert result.out == "[]\n[]\n-1\n"
    fix = "use `srun tfconf apply PROFILE -- ...`"
    assert result.warnings == [
        f"srun will drop the profile, since its --export does not say ALL; {fix}",
        f"an srun that COMMAND starts will drop the profile, since its SLURM_EXPORT_ENV does not say ALL; {fix}",
    ]


def test_slurms_count_bounds_auto_where_it_binds_no_cores(hosts, many_cores):
    hosts.shared.append(many_cores["LD_PRELOAD"].rpartition("/")[0])
    task = f"env LD_PRELOAD={many_cores['LD_PRELOAD']} tfconf apply container -- printenv TF_NUM_INTRAOP_THREADS"
    result = hosts.run(f"srun -w beta -n2 -c4 {task}; sbatch -Q --wait -n3 -N1 -o out --wrap '{task}'; cat out", True)
    assert result.out.split() == ["4", "4", "3"]


def test_a_job_that_a_step_submits_gets_all_of_its_own_cpus(sh, many_cores):
    task = f"env LD_PRELOAD={many_cores['LD_PRELOAD']} tfconf apply container -- printenv TF_NUM_INTRAOP_THREADS"
    sh.write("job.sh", f"#!/bin/sh\n{task}\nsrun -n2 -c2 {task}")
    sh.write("submit", '[ "$SLURM_PROCID" != 0 ] || sbatch -Q --wait -n4 -o "$1" job.sh')
    steps = "srun -n4 -c1 sh submit four && srun -n1 -c1 sh submit one && cat four one"
    assert sh.run(SUPPORT / "one-node-slurm", "1", "sh", "-c", steps).out.split() == ["4", "2", "2"] * 2
