import os

import pytest

from harness import ROOT, run


@pytest.fixture
def git_url(tmp_path):
    """A repository of the working tree as it is now, committed or not."""
    repository = tmp_path / "repository.git"
    git = ["git", f"--git-dir={repository}", f"--work-tree={ROOT}"]
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    isolated = {"env": {"GIT_CONFIG_GLOBAL": os.devnull}, "cwd": ROOT}
    run("git", "init", "--bare", "--initial-branch=main", repository).expect(0)
    run(*git, "add", "--all", **isolated).expect(0)
    run(*git, *author, "commit", "--message=Snapshot", **isolated).expect(0)
    return f"file://{repository}"
