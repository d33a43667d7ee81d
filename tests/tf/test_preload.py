import shutil
import sys

import pytest

from tfconf.host import installed

from support.build import CUFFT
from support.shell import compile_c
from support.toolkits import driver_and_wheels, link_to_tensorflow

pytestmark = pytest.mark.tensorflow


@pytest.mark.gpu
def test_the_preset_makes_the_gpus_appear(sh, simgpu):
    wheels = driver_and_wheels(sh, simgpu)
    script = "tell(gpus=touch_gpus(), cufft=mapped('libcufft'))"
    assert "registered no GPU" in sh.under("gpus: {required: true}", script, code=1).err

    seen = sh.under("preload: {presets: [cuda]}", script).seen
    assert seen == {"gpus": 2, "cufft": [f"{wheels}/cufft/lib/{CUFFT}"]}

    shutil.rmtree(wheels / "cufft")
    message = sh.under("preload: {presets: [cuda]}", script, "variable", code=1).err
    assert f"cuda needs {CUFFT}, not found in {wheels}/*/lib" in message


@pytest.mark.allocators
@pytest.mark.parametrize("name", ["jemalloc", "mimalloc"])  # The next test has tcmalloc.
def test_the_allocator_serves_malloc(sh, name):
    script = f"""
        import ctypes
        def malloc_of(library):
            return ctypes.cast(ctypes.CDLL(library).malloc, ctypes.c_void_p).value
        threads_started()
        [library] = mapped("lib{name}")
        tell(serves=malloc_of(None) == malloc_of(library) != malloc_of("libc.so.6"))
    """
    result = sh.under(f"preload: {{allocator: {name}}}", script)
    assert result.seen == {"serves": True}
    assert result.warnings == []


@pytest.mark.allocators
def test_only_the_command_line_can_set_an_allocator(sh):
    sh.import_quickly()
    sh.write("p.yaml", "preload: {allocator: tcmalloc}")
    assert sh.tfconf("apply", "p.yaml", "--json").json["settings"]["preload.allocator"]["status"] == "observed"
    assert (
        "tfconf apply PROFILE -- python"
        in sh.python("import tfconf; tell(e=error_of(tfconf.apply, 'p.yaml'))").seen["e"]
    )


# The C API compiles in a moment, where the C++ headers take a minute.
OP = r"""
#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"
static void compute(void *kernel, TF_OpKernelContext *context) {
  TF_Tensor *answer = TF_AllocateOutput(context, 0, TF_INT32, 0, 0, 4, TF_NewStatus());
  *(int *)TF_TensorData(answer) = 42;
}
__attribute__((constructor)) static void add(void) {
  TF_OpDefinitionBuilder *op = TF_NewOpDefinitionBuilder("Answer");
  TF_OpDefinitionBuilderAddOutput(op, "answer: int32");
  TF_RegisterOpDefinition(op, TF_NewStatus());
  TF_RegisterKernelBuilder("Answer", TF_NewKernelBuilder("Answer", "CPU", 0, compute, 0), TF_NewStatus());
}
"""


@pytest.mark.compiler
def test_a_custom_op_runs(sh):
    sh.import_quickly()
    folder = installed.tensorflow(sys.path).folder
    libraries = link_to_tensorflow(sh.folder)
    library = compile_c(sh.folder / "answer.so", OP, f"-I{folder}/include", *libraries, language="c++")
    script = f"""
        import tensorflow as tf
        with tf.Graph().as_default() as graph:  # as a saved model does: by name, with no loading of its own
            answer = graph.create_op("Answer", [], [tf.int32]).outputs[0]
        tell(by_name=int(tf.compat.v1.Session(graph=graph).run(answer)))
        tell(wrapped=int(tf.load_op_library("{library}").answer()))
    """
    assert sh.under("preload: {ops: answer.so}", script).seen == {"by_name": 42, "wrapped": 42}

    library.write_bytes(library.read_bytes()[:5000])
    assert f"{library}: it is truncated" in sh.under("preload: {ops: answer.so}", script, "variable", code=1).err


# TensorFlow's libraries call this of the C++ runtime as they load. Like a second LLVM, a global copy takes its place.
USURPER = "#include <signal.h>\nint usurper;\nint __cxa_guard_acquire(void) { return raise(SIGSEGV); }"


@pytest.mark.compiler
def test_a_library_that_kills_tensorflow_is_named_and_works_with_a_local_scope(sh):
    sh.import_quickly()
    for name, source in {"first": "int first;", "usurper": USURPER, "last": "int last;"}.items():
        compile_c(sh.folder / f"lib{name}.so", source)
    profile = "preload: {libraries: [{path: libfirst.so}, {path: libusurper.so, scope: %s}, ./liblast.so]}"
    advice = sh.tfconf("doctor", sh.write("global.yaml", profile % "global"), code=1).out
    assert f"with {sh.folder}/libusurper.so loaded, a process that imported TensorFlow was killed by SIGSEGV" in advice
    assert "scope: local" in advice

    script = """
        import ctypes
        threads_started()
        tell(loaded=len(mapped("libusurper")), shared=hasattr(ctypes.CDLL(None), "first"))
        tell(local_is_shared=hasattr(ctypes.CDLL(None), "usurper"))
    """
    assert sh.under(profile % "local", script).seen == {"loaded": 1, "shared": True, "local_is_shared": False}
