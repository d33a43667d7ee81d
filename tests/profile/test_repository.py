"""A team's profiles are found from anywhere in its repository, and a stranger's are not."""

import os
from pathlib import Path

import pytest

from tfconf import _boot
from tfconf.profile import loader, paths

from support.plans import refusal, save, values

OTHER_USER = 12345
TEAM = {"description": "team"}


@pytest.fixture
def start_in(here, monkeypatch):
    """Returns a function that moves this process's start to a folder. The repository `repo` has the profile `team`."""
    monkeypatch.setenv("USERPROFILE", str(here))
    save("repo", {".git": "", "profiles/team.yaml": "description: team"})

    def move(folder):
        (here / folder).mkdir(parents=True, exist_ok=True)
        monkeypatch.chdir(here / folder)
        monkeypatch.setattr(_boot, "START_FOLDER", str(here / folder))

    return move


def warnings_of(source, **environ):
    return list(map(str, loader.load(source, None, environ)[1]))


@pytest.mark.parametrize("mark", [".git/HEAD", ".git", "pyproject.toml"])
def test_a_name_is_found_from_any_subfolder(start_in, mark):
    os.remove("repo/.git")
    save("repo", {mark: ""})
    start_in("repo/notebooks/old")
    assert values("team") == values(None, TFCONF_PROFILE="team") == TEAM
    assert "team" in paths.available_profiles({})


def test_a_parent_that_is_no_repository_supplies_nothing(start_in):
    os.remove("repo/.git")
    start_in("repo/notebooks")
    assert 'no profile named "team"' in refusal(values, "team")


@pytest.mark.parametrize("folder", ["repo/inner", "repo/inner/notebooks"])
def test_only_the_nearest_repository_counts(start_in, folder):
    save("repo", {"inner/pyproject.toml": ""})
    start_in(folder)
    assert 'no profile named "team"' in refusal(values, "team")


@pytest.mark.linux  # Only there can a variable move the user's folder.
def test_it_comes_after_the_working_folder_and_before_the_users(start_in):
    save(".", {"user/tfconf/team.yaml": "", "repo/notebooks/profiles/team.yaml": "description: nearer"})
    start_in("repo/notebooks")
    assert values("team") == {"description": "nearer"}
    os.remove("profiles/team.yaml")
    assert values("team") == TEAM
    [warning] = warnings_of("team")
    assert "this file shadows" in warning


def test_it_never_supplies_the_unnamed_profile(start_in):
    save("repo", {"profiles/default.yaml": "threads: {blas: 1}"})
    start_in("repo/notebooks")
    assert "threads.blas" not in values(None)
    assert values("default") == {"threads.blas": 1}


def test_a_profile_in_a_subfolder_may_extend_the_teams(start_in):
    start_in("repo/notebooks")
    save(".", {"mine.yaml": "extends: team"})
    assert loader.load_alone("mine.yaml", {}) == ({}, [])


@pytest.mark.root
@pytest.mark.parametrize("foreign", ["repo", "repo/profiles"])
def test_another_users_folder_is_passed_over_and_the_user_is_told(start_in, here, foreign):
    save("repo", {"profiles/cpu.yaml": "description: theirs"})
    os.chown(foreign, OTHER_USER, OTHER_USER)
    start_in("repo/notebooks")
    assert "profiles/team.yaml is passed over, since its folder is not your own" in refusal(values, "team")
    assert "team" not in paths.available_profiles({})
    assert values("cpu")["gpus.visible"] == "none"
    [warning] = warnings_of("cpu")
    assert "profiles/cpu.yaml: this file is passed over" in warning

    trusted = {"TFCONF_PATH": str(here / "repo/profiles")}
    assert values("team", **trusted) == values("../profiles/team.yaml") == TEAM
    assert warnings_of("cpu", **trusted) == []


@pytest.mark.root
def test_another_users_link_to_a_folder_of_ours_is_passed_over(start_in):
    os.rename("repo/profiles", "ours")
    os.symlink("../ours", "repo/profiles")
    os.lchown("repo/profiles", OTHER_USER, OTHER_USER)
    start_in("repo/notebooks")
    assert "is passed over" in refusal(values, "team")


def test_a_relative_path_in_a_variable_may_start_from_the_shells_folder(start_in, here):
    save(".", {"conf/x.yaml": "description: shell"})
    start_in("notebooks")
    by_path = {"TFCONF_PROFILE": "conf/x.yaml", "PWD": str(here)}
    assert values(None, **by_path) == values("x", TFCONF_PATH="conf", PWD=str(here)) == {"description": "shell"}
    assert f"this process started in {Path.cwd()}, which has no" in refusal(values, None, TFCONF_PROFILE="conf/x.yaml")
    save(".", {"conf/x.yaml": "description: own"})
    assert values(None, **by_path) == {"description": "own"}
