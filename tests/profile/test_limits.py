import pytest

from support.plans import read, refusal, save

pytestmark = pytest.mark.usefixtures("here")


def diamond(depth):
    links = {f"{side}{level}.yaml": f"extends: [a{level + 1}, b{level + 1}]" for level in range(depth) for side in "ab"}
    save(".", links | {f"a{depth}.yaml": "threads: {blas: 3}", f"b{depth}.yaml": ""})
    return "extends: [a0, b0]"


def test_an_alias_bomb():
    bomb = "l0: &l0 [x]\n" + "".join(f"l{n}: &l{n} [{f'*l{n - 1}, ' * 9}]\n" for n in range(1, 9))
    assert "more than 10000 values" in refusal(read, bomb)


def test_an_alias_to_itself():
    assert "inside its own anchor" in refusal(read, "env: &a {A: *a}")


def test_deep_nesting():
    assert "nested more than 20" in refusal(read, "env: " + "[" * 50_000)


def test_a_large_file():
    assert "larger than 256 KiB" in refusal(read, b"#" * 50_000_000)


def test_a_diamond_of_extends():
    assert read(diamond(14)) == {"threads.blas": 3}
    assert "more than 16 levels" in refusal(read, diamond(30))


def test_many_parents():
    save(".", {f"n{number}.yaml": "" for number in range(65)})
    assert read(f"extends: {[f'n{number}' for number in range(64)]}") == {}
    assert "more than 64 extended files" in refusal(read, f"extends: {[f'n{number}' for number in range(65)]}")
