"""The one table of other libraries' names: each function that tfconf replaces, and each private name that it uses.

Every name serves a feature, and every feature belongs to keys. The rest of the package reaches these names only
through this table, and the manual's page of what tfconf touches is made from it.
"""

from .names import Feature

_PYTHON = "tensorflow.python"
_CONTEXT, _GRAPHS = f"{_PYTHON}.eager.context", f"{_PYTHON}.framework.ops"
_DATASETS, _SESSIONS = f"{_PYTHON}.data.ops.dataset_ops", f"{_PYTHON}.client.session"
_DETERMINISM = f"{_PYTHON}.util._pywrap_determinism"
_KERAS_3_STATE = "keras.src.backend.common.global_state"
_TFLITE, _LITERT = "tensorflow.lite.python.interpreter", "ai_edge_litert.interpreter"
_COMPILED = "ai_edge_litert.compiled_model"
_NUMBA = "numba.np.ufunc.parallel"


def _in_keras_2(module: str) -> str:
    """Return the places of one of Keras 2's modules. They lie under `src` since 2.13."""
    return f"keras.{module} keras.src.{module} tf_keras.src.{module}"


_FLOATX = f"keras.src.backend.config {_in_keras_2('backend_config')}"

START = Feature("follow TensorFlow's start", when="every profile")
TENSORFLOWS_CORE = START.private(_PYTHON)
EAGER_CONTEXT = START.private(_CONTEXT, "context")
EAGER_CONTEXT_IF_MADE = START.private(_CONTEXT, "context_safe")
LISTING = START.patch(_CONTEXT, "Context._initialize_physical_devices")
RUNTIME = START.patch(_CONTEXT, "Context.ensure_initialized")
LOCAL_DEVICES = START.patch(f"{_PYTHON}.client.device_lib", "list_local_devices")
SESSION = START.patch(_SESSIONS, "BaseSession.__init__")
SERVER = START.patch(f"{_PYTHON}.training.server_lib", "Server.__init__")
CONFIG = START.attribute(_CONTEXT, "Context.config")
PHYSICAL_DEVICES = START.attribute(_CONTEXT, "Context._physical_devices")
HAS_STARTED = START.attribute(_CONTEXT, "Context._initialized")

REFUSED_SESSION = Feature("free a refused Session without a second error", when="a Session that is refused")
SESSIONS_HANDLE = REFUSED_SESSION.attribute(_SESSIONS, "BaseSession._session")

FORKS = Feature("see the first op of a fork, which may hang", when="a fork of a process that has made devices")
OP_RUNNERS = [
    FORKS.patch(f"{_PYTHON}.pywrap_tfe", "TFE_Py_FastPathExecute"),
    FORKS.patch(_CONTEXT, "Context.ensure_initialized"),
    FORKS.patch(_SESSIONS, "BaseSession.run"),
]

LITERT_MODULES = _LITERT, _COMPILED
LITERT = Feature("follow LiteRT's interpreters", when="every profile, once LiteRT is imported")
LITERT_INTERPRETER = LITERT.patch(_LITERT, "Interpreter.__init__")
COMPILED_MAKERS = [LITERT.patch(_COMPILED, f"CompiledModel.{name}") for name in ("from_file", "from_buffer")]
COMPILED_CLOSE = LITERT.patch(_COMPILED, "CompiledModel.close")

_REPORTS = "logging.report logging.record runtime.strict"
TFLITE = Feature("follow TFLite's interpreters", f"threads workers preload {_REPORTS}")
TFLITE_INTERPRETER = TFLITE.patch(_TFLITE, "Interpreter.__init__")

MODEL_CALLS = Feature("see an interpreter run", when="a fork that has an interpreter, and `tfconf tune`")
MODEL_RUNNERS = [
    *(MODEL_CALLS.patch(f"{_TFLITE} {_LITERT}", name) for name in ("Interpreter.invoke", "SignatureRunner.__call__")),
    *(MODEL_CALLS.patch(_COMPILED, f"CompiledModel.{name}") for name in ("run_by_index", "run_by_name")),
]
RUNNERS_INTERPRETER = MODEL_CALLS.attribute(f"{_TFLITE} {_LITERT}", "SignatureRunner._interpreter")

_DIVIDING_DEVICES = "memory.growth memory.limit memory.split runtime.cpu_devices"
_POOL_SIZES = "threads.intra_op threads.inter_op"
_SWITCHES = "logging.device_placement runtime.xla runtime.soft_placement"
CONFIGS = Feature(
    "keep a setting out of saved graphs, and undo it", f"{_POOL_SIZES} gpus.visible {_DIVIDING_DEVICES} {_SWITCHES}"
)
GRAPH_WITH_CONFIGS = CONFIGS.patch(_GRAPHS, "Graph._as_graph_def")
SOFT_PLACEMENT = CONFIGS.attribute(_CONTEXT, "Context._soft_device_placement")
PLACEMENT_LOG = CONFIGS.attribute(_CONTEXT, "Context._log_device_placement")
THREADS_OWN_DATA = CONFIGS.attribute(_CONTEXT, "Context._thread_local_data")

PLUG_INS = Feature("hide or limit the devices of a plug-in", "gpus.visible memory.limit")
BASE_CONFIG = PLUG_INS.attribute(_CONTEXT, "Context._config")

ENFORCING = Feature("lower what a script asks for", "memory.enforce threads.enforce gpus.exclusive")
CONFIG_GETTER = ENFORCING.patch(_CONTEXT, "Context.config")

GROWTH = Feature("keep memory growth working beside logical devices", _DIVIDING_DEVICES)
SET_GROWTH = GROWTH.patch(_CONTEXT, "Context.set_memory_growth")
GROWTH_BY_GPU = GROWTH.attribute(_CONTEXT, "Context._memory_growth_map")

DATA = Feature("give each tf.data pipeline its options, and keep them out of saved graphs", "data")
GRAPH_WITH_OPTIONS = DATA.patch(_GRAPHS, "Graph._as_graph_def")
BEFORE_ITERATION = DATA.patch(_DATASETS, "DatasetV2._apply_debug_options")
DATASET_AS_ARGUMENT = DATA.patch(_DATASETS, "DatasetSpec._to_components")
NOT_ITERATED_HERE = [
    DATA.patch(f"{_PYTHON}.data.experimental.ops.data_service_ops", "_register_dataset"),
    DATA.patch(f"{_PYTHON}.data.experimental.ops.distribute", "replicate"),
    DATA.patch(f"{_PYTHON}.distribute.coordinator.values", "serialize_dataset_to_graph"),
    DATA.patch(f"{_PYTHON}.data.ops.structured_function", "StructuredFunctionWrapper.__init__"),
]
PASSED_DATASET = DATA.private(_DATASETS, "_VariantDataset")
COLOCATE_WITH = DATA.private(_GRAPHS, "colocate_with")
DATASETS_OPTIONS = DATA.attribute(_DATASETS, "DatasetV2._options_attr")
DATASETS_TENSOR = DATA.attribute(_DATASETS, "DatasetV2._variant_tensor")
DATASETS_STORED_TENSOR = DATA.attribute(_DATASETS, "DatasetV2._variant_tensor_attr")
DATASETS_STRUCTURE = DATA.attribute(_DATASETS, "DatasetV2._flat_structure")
DATASETS_INPUTS = DATA.attribute(_DATASETS, "DatasetV2._inputs")
OPTIONS_AS_MESSAGE = DATA.attribute(f"{_PYTHON}.data.ops.options", "Options._to_proto")

PINNING = Feature("let code that picks a card by its rank run unchanged", "gpus.visible gpus.lease", "a Spark task")
_RESOLVERS = f"{_PYTHON}.distribute.cluster_resolver.slurm_cluster_resolver"
DEVICE_LISTS = [PINNING.patch(_CONTEXT, f"Context.{name}") for name in ("list_physical_devices", "get_visible_devices")]
NODES_GPUS = PINNING.patch(_RESOLVERS, "get_num_gpus")
SLURM_RESOLVER = PINNING.patch(_RESOLVERS, "SlurmClusterResolver.__init__")
TASKS_GPUS = PINNING.patch(_RESOLVERS, "SlurmClusterResolver.num_accelerators")
RESOLVER_SETS_MASK = PINNING.attribute(_RESOLVERS, "SlurmClusterResolver._auto_set_gpu")

PRECISION = Feature("hold Keras's policy in every thread, and let a script's set_floatx win", "runtime.precision")
KERAS_3_GETTER = PRECISION.patch(_KERAS_3_STATE, "get_global_attribute")
KERAS_3_SETTER = PRECISION.private(_KERAS_3_STATE, "set_global_attribute")
SET_FLOATX = PRECISION.patch(_FLOATX, "set_floatx")
HAS_ADVISED = PRECISION.private(
    _in_keras_2("mixed_precision.device_compatibility_check"), "_logged_compatibility_check"
)

XLA = Feature("decide whether Keras chooses XLA", "runtime.xla runtime.check_numerics")
AUTO_JIT = XLA.patch("keras.src.models.model", "Model._resolve_auto_jit_compile")
SUPPORTS_JIT = XLA.private("keras.src.trainers.trainer", "model_supports_jit")
_OPTIMIZERS = f"{_in_keras_2('optimizers.optimizer')} keras.optimizers.optimizer_experimental.optimizer"
KERAS_2_OPTIMIZER = XLA.patch(_OPTIMIZERS, "_BaseOptimizer.__init__")

NUMERICS = Feature("check the ops of every thread, with checks that XLA accepts", "runtime.check_numerics")
THREADS_CALLBACKS = NUMERICS.patch(_CONTEXT, "Context.op_callbacks")
RUN_EAGER_OP = NUMERICS.patch(f"{_PYTHON}.pywrap_tfe", "TFE_Py_FastPathExecute")
STOP_CHECKING = NUMERICS.patch("tensorflow", "debugging.disable_check_numerics")
ADD_CALLBACK = NUMERICS.private(f"{_PYTHON}.framework.op_callbacks", "add_op_callback")
NUMERICS_CHECKER = NUMERICS.private(f"{_PYTHON}.debug.lib.check_numerics_callback", "CheckNumericsCallback")
SUMMARIZE = NUMERICS.patch(f"{_PYTHON}.debug.lib.check_numerics_callback", "_debug_summary")
CHECK_TENSOR = NUMERICS.patch(f"{_PYTHON}.ops.array_ops", "check_numerics_v2")

BATCHES = Feature("run several of Keras's batches in one call", "runtime.steps_per_execution")
KERAS_FIT = BATCHES.patch("keras", "Model.fit")
KERAS_EVALUATE = BATCHES.patch("keras", "Model.evaluate")
KERAS_PREDICT = BATCHES.patch("keras", "Model.predict")
KERAS_BEGINNINGS = [
    BATCHES.patch("keras", f"callbacks.CallbackList.on_{mode}_begin") for mode in ("train", "test", "predict")
]
BATCH_GENERATOR = BATCHES.attribute("keras.src.trainers.epoch_iterator", "EpochIterator._epoch_iterator")
TENSORBOARD_PROFILES = BATCHES.attribute("keras", "callbacks.TensorBoard._should_trace")

DETERMINISM = Feature("read and undo op determinism", "runtime.deterministic")
IS_DETERMINISTIC = DETERMINISM.private(_DETERMINISM, "is_enabled")
SET_DETERMINISTIC = DETERMINISM.private(_DETERMINISM, "enable")

ONEDNN = Feature("read whether oneDNN is on", "runtime.onednn")
USES_ONEDNN = ONEDNN.private(f"{_PYTHON}.util._pywrap_util_port", "IsMklEnabled")

LOG_LEVEL = Feature("tell TensorFlow's Python lines from the script's, and show low levels", "logging.level")
LOG_FUNCTIONS = LOG_LEVEL.private(f"{_PYTHON}.platform.tf_logging")
LOGGERS_LEVEL = LOG_LEVEL.attribute("logging", "Logger.getEffectiveLevel", is_patch=True)

FAST_IMPORT = Feature("skip repeated work during TensorFlow's import", "runtime.fast_import")
IMPORT_STATEMENT = FAST_IMPORT.patch("builtins", "__import__")
ANNOTATION_COMPILER = FAST_IMPORT.patch("typing", "compile")
SIGNATURE_MAKER = FAST_IMPORT.patch(f"{_PYTHON}.util.tf_decorator", "fullargspec_to_signature")
DECORATORS_INSPECT = FAST_IMPORT.patch(f"{_PYTHON}.util.tf_decorator", "inspect")
ARGUMENT_READER = FAST_IMPORT.patch(f"{_PYTHON}.util.tf_inspect", "_getfullargspec")
REGISTRYS_TRACEBACK = FAST_IMPORT.patch(f"{_PYTHON}.framework.registry", "traceback")

DEFERRING = Feature("load seldom-used libraries at their first use", "runtime.fast_import")
DEFERRED_IMPORTS = [
    DEFERRING.patch("keras keras._tf_keras.keras", "keras.wrappers"),
    DEFERRING.patch("keras.src.callbacks.remote_monitor", "requests"),
    DEFERRING.patch("keras.src.saving.file_editor", "IPython"),
    DEFERRING.patch("keras.src.utils.audio_dataset_utils", "scipy.signal"),
    DEFERRING.patch("keras.src.utils.audio_dataset_utils", "scipy.io.wavfile"),
    DEFERRING.patch("keras.src.visualization.plot_bounding_box_gallery", "matplotlib.patches"),
    DEFERRING.patch("keras.src.visualization.plot_image_gallery", "matplotlib.pyplot"),
    DEFERRING.patch(f"{_PYTHON}.distribute.failure_handling.failure_handling_util", "requests"),
    DEFERRING.patch(f"{_PYTHON}.keras.callbacks", "requests"),
    DEFERRING.patch(f"{_PYTHON}.keras.engine.training_arrays_v1", "scipy.sparse.issparse"),
    DEFERRING.patch(f"{_PYTHON}.keras.engine.training_v1", "scipy.sparse.issparse"),
]
KERAS_VERSION = DEFERRING.private("keras.src.version", "__version__")

CALLS = Feature("name the line of a script that changes a setting", when="each key whose setter is listed")
# Every way of setting a key passes through one of these functions and properties.
SET_VISIBLE = CALLS.patch(_CONTEXT, "Context.set_visible_devices", "gpus.visible")
DIVIDE_GPU = CALLS.patch(_CONTEXT, "Context.set_logical_device_configuration", "memory.limit memory.split")
DIVIDE_CPU = CALLS.patch(_CONTEXT, "Context.set_logical_device_configuration", "runtime.cpu_devices")
SET_LOG_LEVEL = CALLS.patch("logging", "Logger.setLevel", "logging.level")
SET_SIGNAL_HANDLER = CALLS.patch("_signal", "signal", "runtime.interrupt")
SET_KERAS_3_STATE = CALLS.patch(_KERAS_3_STATE, "set_global_attribute", "runtime.precision")
CALLS.patch(_in_keras_2("mixed_precision.policy"), "set_global_policy", "runtime.precision")
CALLS.patch(_FLOATX, "set_floatx", "runtime.precision")
CALLS.patch(_CONTEXT, "Context.intra_op_parallelism_threads", "threads.intra_op")
CALLS.patch(_CONTEXT, "Context.inter_op_parallelism_threads", "threads.inter_op")
CALLS.patch("os posix", "sched_setaffinity", "threads.affinity")
GROWTH_CALL = CALLS.patch(_CONTEXT, "Context.set_memory_growth", "memory.growth")
CALLS.patch(_CONTEXT, "Context.log_device_placement", "logging.device_placement")
CALLS.patch(_CONTEXT, "Context.set_logical_cpu_devices", "runtime.cpu_devices")
CALLS.patch(_CONTEXT, "Context._set_global_seed", "runtime.seed")
CALLS.patch(_DETERMINISM, "enable", "runtime.deterministic logging.record")
CALLS.patch(f"{_PYTHON}.util._pywrap_tensor_float_32_execution", "enable", "runtime.tf32")
CALLS.patch(_CONTEXT, "Context.optimizer_jit", "runtime.xla")
CALLS.patch(_CONTEXT, "Context.soft_device_placement", "runtime.soft_placement")
RUN_EAGERLY = CALLS.patch("tensorflow", "config.run_functions_eagerly", "runtime.eager")
CALLS.patch("tensorflow", "debugging.enable_check_numerics", "runtime.check_numerics")
CALLS.patch("tensorflow", "debugging.disable_check_numerics", "runtime.check_numerics")

SEEDS = Feature("seed TensorFlow's graphs, Keras and NumPy's new generators", "runtime.seed")
NEW_GENERATORS_BITS = SEEDS.patch("numpy.random.bit_generator", "randbits")
SET_EAGER_SEED = SEEDS.patch(_CONTEXT, "set_global_seed")
NEW_GRAPH = SEEDS.patch(_GRAPHS, "Graph.__init__")
GRAPHS_SEED = SEEDS.patch(_GRAPHS, "Graph.seed")
EAGER_SEED = SEEDS.private(_CONTEXT, "global_seed")
GRAPH_STACK = SEEDS.private(_GRAPHS, "_default_graph_stack")
KERAS_3_SEED_GETTER = SEEDS.private(_KERAS_3_STATE, "get_global_attribute")
KERAS_3_SEED_SETTER = SEEDS.private(_KERAS_3_STATE, "set_global_attribute")
KERAS_2_SEEDS = SEEDS.private(_in_keras_2("backend"), "_SEED_GENERATOR")
NUMPYS_GENERATOR = SEEDS.private("numpy.random.mtrand", "_rand")
NUMPYS_BITS = SEEDS.attribute("numpy.random.mtrand", "RandomState._bit_generator")
NUMPYS_SEED_SEQUENCE = SEEDS.attribute("numpy.random.bit_generator", "BitGenerator._seed_seq")
DEFAULT_GRAPH = SEEDS.attribute(_GRAPHS, "_DefaultGraphStack._global_default_graph")
GRAPHS_STORED_SEED = SEEDS.attribute(_GRAPHS, "Graph._seed")
CONTEXT_HANDLE = SEEDS.attribute(_CONTEXT, "Context._context_handle")
WORKERS_NUMBERS = SEEDS.attribute("multiprocessing.process", "BaseProcess._identity")

_SPAWNERS = "multiprocessing.spawn billiard.spawn joblib.externals.loky.backend.spawn"
SPAWNING = Feature("tell a spawned worker its pool and its random stream", "workers runtime.seed")
PREPARATION_DATA = SPAWNING.patch(_SPAWNERS, "get_preparation_data")
PREPARE_WORKER = SPAWNING.patch(_SPAWNERS, "prepare", "runtime.seed")

POOL_READING = Feature("find a worker's pool and its size", "workers", "a worker that is refused")
QUEUES_READER = POOL_READING.attribute("multiprocessing.queues", "SimpleQueue._reader")
QUEUES_WRITER = POOL_READING.attribute("multiprocessing.queues", "SimpleQueue._writer")
QUEUES_READ_LOCK = POOL_READING.attribute("multiprocessing.queues", "SimpleQueue._rlock")
PROCESS_TARGET = POOL_READING.attribute("multiprocessing.process", "BaseProcess._target")
PROCESS_ARGUMENTS = POOL_READING.attribute("multiprocessing.process", "BaseProcess._args")
PROCESS_OPTIONS = POOL_READING.attribute("multiprocessing.process", "BaseProcess._kwargs")
PROCESS_PARENT = POOL_READING.attribute("multiprocessing.process", "BaseProcess._parent_pid")
FORK_WORKER = POOL_READING.private("multiprocessing.popen_fork billiard.popen_fork", "Popen._launch")
RUN_SPAWNED = POOL_READING.private("multiprocessing.spawn billiard.spawn", "_main")
FILL_POOL = POOL_READING.private("multiprocessing.pool", "Pool._repopulate_pool_static")
FILL_EXECUTOR = POOL_READING.private("concurrent.futures.process", "ProcessPoolExecutor._adjust_process_count")
ADD_TO_EXECUTOR = POOL_READING.private("concurrent.futures.process", "ProcessPoolExecutor._spawn_process")
EXECUTORS_SIZE = POOL_READING.attribute("concurrent.futures.process", "ProcessPoolExecutor._max_workers")
FILL_CELERY = POOL_READING.private("billiard.pool", "Pool._create_worker_process")
CELERYS_SIZE = POOL_READING.attribute("billiard.pool", "Pool._processes")
DASKS_NANNIES = POOL_READING.private("distributed.nanny", "Nanny._instances")
UVICORNS_WORKER = POOL_READING.private("uvicorn._subprocess")

BLAS_LIMITS = Feature("bound Numba, and keep the limits that joblib and Dask give their workers", "threads.blas")
JOBLIBS_VARIABLES = BLAS_LIMITS.patch("joblib._parallel_backends", "ParallelBackendBase._prepare_worker_env")
DASKS_VARIABLES = BLAS_LIMITS.patch("distributed.nanny", "_get_env_variables")
LAUNCH_NUMBA = BLAS_LIMITS.patch(_NUMBA, "_launch_threads")
SET_NUMBAS_THREADS = BLAS_LIMITS.patch(_NUMBA, "_set_num_threads")
NUMBAS_THREADS = BLAS_LIMITS.private(_NUMBA, "NUM_THREADS")
NUMBA_HAS_STARTED = BLAS_LIMITS.private(_NUMBA, "_is_initialized")

SPARK = Feature("keep a Spark task and its subprocesses to the task's cards", when="a Spark task")
# With no daemon, Spark runs the first of these modules as __main__.
READ_SPARK_TASK = SPARK.patch("pyspark.worker pyspark.worker_util", "read_command")
ANSWER_SPARK = SPARK.patch("pyspark.worker", "write_int")
# The finder waits for the modules of these names.
POOL_PATCHES = PREPARATION_DATA, PREPARE_WORKER, JOBLIBS_VARIABLES, DASKS_VARIABLES, LAUNCH_NUMBA, READ_SPARK_TASK

OWN_CARDS = Feature("count the job's GPU mask within its own cards", when="a lease, or a Spark task that has GPUs")
ENVIRON_WRITERS = [OWN_CARDS.patch("os", f"_Environ.{name}") for name in ("__setitem__", "__delitem__")]

MPI = Feature(
    "start MPI once, and end the job when a rank fails",
    when="`cluster.workers: mpi`, and a rank that imports tfconf before it names a profile",
)
EXIT = MPI.patch("sys", "exit")
EXIT_CODE = MPI.patch("builtins", "SystemExit.code")
START_MPI = MPI.patch("mpi4py.MPI", "Init")
START_MPI_WITH_THREADS = MPI.patch("mpi4py.MPI", "Init_thread")
CLEAR_TYPE_CACHE = MPI.private("sys", "_clear_type_cache")
CLEAR_CACHES = MPI.private("sys", "_clear_internal_caches")

CAPTURE = Feature("see what a script sets", when="`tfconf capture`")
VARIABLE_WRITERS = [CAPTURE.patch("os posix nt", name) for name in ("putenv", "unsetenv")]
LOGICAL_DEVICES = CAPTURE.attribute(_CONTEXT, "Context._virtual_device_map")
VISIBLE_DEVICES = CAPTURE.attribute(_CONTEXT, "Context._visible_device_list")
PLUGGABLE_DEVICES = CAPTURE.attribute(_CONTEXT, "Context._pluggable_devices")
NEXT_ID = CAPTURE.private(_GRAPHS, "uid")

KEYLESS = Feature("notice calls of setters that have no key", when="`tfconf capture`")
_WITH_SETTERS = """
    config config.experimental config.optimizer config.threading debugging debugging.experimental
    experimental experimental.numpy data.experimental autograph compat.v1
"""
SETTER_MODULES = [
    *(KEYLESS.patch("tensorflow", path) for path in _WITH_SETTERS.split()),
    *(KEYLESS.patch("keras tf_keras", path) for path in ("config", "backend")),
]

STEPS = Feature("count a job's steps", when="`tfconf tune`")
CALL_FUNCTION = STEPS.patch(_CONTEXT, "Context.call_function")
EXECUTE_OP = STEPS.patch(f"{_PYTHON}.eager.execute", "execute")
RUN_SESSION = STEPS.patch(_SESSIONS, "BaseSession._call_tf_sessionrun")
NEW_DATASET = STEPS.patch(_DATASETS, "DatasetV2.__init__")
NAME_OF_OP = STEPS.private(f"{_PYTHON}.client.pywrap_tf_session", "TF_OperationName")
