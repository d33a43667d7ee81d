"""A profile that is typed as on Windows gives the intended path, or a message that names the cause."""

import os

import pytest

from tfconf.profile import loader

from support.plans import refusal, save, values

pytestmark = pytest.mark.usefixtures("here")
ON_WINDOWS = os.name == "nt"


def load(line, **environ):
    """Returns the one value in a file with this line, and the warnings."""
    save(".", {"p.yaml": f"{line}\r\n"})
    settings, warnings = loader.load("p.yaml", None, environ)
    [setting] = settings.values()
    return setting.value, [warning.message for warning in warnings]


@pytest.mark.parametrize("typed", [r"'C:\temp\runs'", r"C:\temp\runs", "C:/temp/runs", r'"C:\\temp\\runs"'])
def test_a_drive_is_the_intended_path_on_windows_and_gets_a_warning_elsewhere(typed):
    path, warnings = load(f"logging: {{record: {typed}}}")
    assert (path == r"C:\temp\runs") is ON_WINDOWS
    assert ["names a drive only on Windows" in text for text in warnings] == ([] if ON_WINDOWS else [True])


def test_a_relative_path_with_backslashes(here):
    path, warnings = load(r"logging: {record: runs\today}")
    assert path == str(here / r"runs\today")
    assert ["separates folders only on Windows" in text for text in warnings] == ([] if ON_WINDOWS else [True])


def test_escapes_keep_their_meaning_and_get_a_warning():
    path, [warning] = load(r'logging: {record: "C:\temp\runs\new"}')
    assert path.endswith("\temp\runs\new")
    assert "a backslash starts an escape" in warning
    assert load(r'env: {DATA: "C:\temp\runs\new"}') == ("C:\temp\runs\new", [warning])


@pytest.mark.parametrize(
    "typed", [r'"C:\Users\me"', r'"D:\data"', r'"C:\runs\01"', r'"C:\temp\"', r'"C:\"', r'"a\xla"']
)
@pytest.mark.parametrize(
    "layout", ["logging:\n  record: {}\n  report: true", 'preload: {{paths: [{}]}}\nenv: {{A: "b"}}']
)
def test_an_escape_that_fails_names_backslashes(layout, typed):
    message = refusal(load, layout.format(typed))
    assert "a backslash starts an escape" in message
    assert "indentation" not in message


def test_a_variable_in_percent_signs_stays_as_typed_and_the_fix_works(here):
    path, [warning] = load("logging: {record: '%USERPROFILE%/lib'}", USERPROFILE=str(here / "me"))
    assert path == str(here / "%USERPROFILE%/lib")
    assert "write ${USERPROFILE} to expand it" in warning
    assert load("logging: {record: '${USERPROFILE}/lib'}", USERPROFILE=str(here / "me")) == (str(here / "me/lib"), [])
    assert "write a variable as ${NAME}" in refusal(load, "logging:\n  record: %USERPROFILE%\\lib")

    text, [warning] = load(r"env: {DATA: '%USERPROFILE%\data'}")
    assert text == r"%USERPROFILE%\data"
    assert "{path: '${USERPROFILE}/...'}" in warning


@pytest.mark.parametrize(
    "line", ["logging: {record: runs-%Y%m%d/a%C3%A9}", "env: {FORMAT: '%(name)s %time%'}", r'env: {SEPARATOR: "a\tb"}']
)
def test_other_text_gets_no_warning(line):
    assert load(line)[1] == []


def test_a_variables_name_has_no_case_on_windows(here):
    line, environ = "logging: {record: '${ProgramFiles}/x'}", {"PROGRAMFILES": str(here)}
    if ON_WINDOWS:
        assert load(line, **environ) == (str(here / "x"), [])
    else:
        assert "${ProgramFiles} is not set" in refusal(load, line, **environ)


def test_a_pattern_that_no_shell_has_expanded():
    save(".", dict.fromkeys(["a.yaml", "b.yaml", "c.txt", "[x]/d.yaml"], "runtime: {seed: 1}"))
    assert loader.profiles_named("*.yaml", {}) == ["a.yaml", "b.yaml"]
    assert [values(file) for file in loader.profiles_named("[x]/?.yaml", {})] == [{"runtime.seed": 1}]
    assert "no file matches this pattern" in refusal(loader.profiles_named, "*.yml", {})
