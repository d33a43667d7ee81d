"""Tests of distributed TensorFlow share these scripts."""

# In a cluster of two workers, all_reduce() returns 11 on both.
DEFINE_ALL_REDUCE = """
import tensorflow as tf
strategy = tf.distribute.MultiWorkerMirroredStrategy()
@tf.function  # An eager all-reduce leaves a thread behind, which can abort a process that ends at once.
def all_reduce():
    own = strategy.run(lambda: tf.constant(10.0 ** strategy.cluster_resolver.task_id))
    return strategy.reduce("SUM", own, axis=None)
"""


def start_server(sh, address, **options):
    server = f"import tensorflow as tf; tf.distribute.Server({{'worker': ['{address}']}}, 'worker', 0).join()"
    sh.start("python", sh.script(server), **options)
