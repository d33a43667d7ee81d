import pytest

from support.build import since

pytestmark = pytest.mark.tensorflow
SAVE_AS_HDF5 = "keras.Sequential([keras.Input((1,)), keras.layers.ReLU()]).save('model.h5')"  # warns through absl


@since(2, 16, reason="has a Keras that does not warn of HDF5 through absl")
def test_the_level_governs_keras_lines_and_not_the_scripts(sh):
    script = f"""
        import logging, keras
        from absl import app, logging as absl_logging
        def main(_):
            absl_logging.info("own absl line")
            logging.getLogger("job").warning("own stdlib line")
            {SAVE_AS_HDF5}
        app.run(main)
    """
    assert "HDF5" in sh.forked(script).err
    log = sh.under("logging: {level: error}", script).err
    assert "own absl line" in log
    assert "own stdlib line" in log
    assert "HDF5" not in log


def test_a_low_level_does_not_bring_out_the_scripts_lines(sh):
    script = """
        import tensorflow
        from absl import logging
        logging.info("not asked for")
        logging.set_verbosity("info")
        logging.info("asked for by the script")
    """
    log = sh.under("logging: {level: info}", script).err
    assert "not asked for" not in log
    assert "asked for by the script" in log
