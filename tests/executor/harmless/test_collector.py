import pytest

pytestmark = pytest.mark.tensorflow
FAST = "runtime: {fast_import: true}"


def test_fast_import_finalises_what_was_made_before_it(sh):
    script = """
        import gc
        collect_as_usual()
        class Log:
            def __init__(self, name):
                self.file, self.itself = open(name, "w"), self
            def __del__(self):
                self.file.close()
        kept, dropped, plain = Log("kept"), Log("dropped"), open("plain", "w")
        def write(file):
            file.write("line")
        import tensorflow
        for file in (kept.file, dropped.file, plain):
            write(file)
        del dropped, file
        gc.collect()
        tell(dropped=open("dropped").read())
    """
    assert sh.under(FAST, script).seen == {"dropped": "line"}
    assert [(sh.folder / name).read_text() for name in ("kept", "plain")] == ["line", "line"]


def test_fast_import_keeps_the_programs_own_choices(sh):
    script = """
        import gc
        collect_as_usual()
        early = [[] for _ in range(5000)]
        gc.freeze(); gc.disable()
        import tensorflow
        tracked = {id(one) for one in gc.get_objects()}
        tell(enabled=gc.isenabled(), ours_frozen=id(early) not in tracked, its_frozen=id(tensorflow) not in tracked)
    """
    assert sh.under(FAST, script).seen == {"enabled": False, "ours_frozen": True, "its_frozen": False}
