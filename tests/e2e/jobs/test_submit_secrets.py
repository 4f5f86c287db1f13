"""What `lockstep submit` does with the user's secrets, and with the token that it makes."""

from pathlib import Path

import pytest

from submitting import dry_run, lockstep, stand_in, stand_in_for_az, telling, told

SECRETS = ["env-value-1", "flag value 2", "uri-password-3", "setup-value-4"]
FLAGS = ["--env", f"HF_TOKEN={SECRETS[0]}", "--setup", f"export DB_PASSWORD={SECRETS[3]}"]
ARGUMENTS = ["--api-token", SECRETS[1], f"--db=postgres://me:{SECRETS[2]}@host/db"]


@pytest.fixture
def env(tmp_path):
    return stand_in_for_az(tmp_path) | {"LOCKSTEP_SLOTS_DIR": tmp_path / "slots"}


def leaked(text):
    return [secret for secret in SECRETS if secret in text]


@pytest.mark.parametrize("on", ["local", "slurm", "azureml"])
def test_a_dry_run_shows_none(on):
    shown = dry_run(on, *FLAGS, "--", "echo", *ARGUMENTS)
    assert not leaked(shown)
    assert "HF_TOKEN" in shown and "@host/db" in shown


@pytest.mark.parametrize("on", ["local", "azureml"])
def test_they_reach_the_program_and_no_file_that_others_can_read(on, env):
    words = ["--on", on, "--job-dir", "job", *FLAGS, *telling(*ARGUMENTS)]
    results = [lockstep("submit", *words, env=env, umask=0).expect(0)]
    for command in ["wait"], ["status"], ["status", "--json"]:
        results.append(lockstep(*command, "job", env=env).expect(0))
    (task,) = told("job")
    assert task["arguments"] == ARGUMENTS
    assert (task["env"]["HF_TOKEN"], task["env"]["DB_PASSWORD"]) == (SECRETS[0], SECRETS[3])

    public = [result.out + result.err for result in results]
    for file in Path("job").rglob("*"):
        if file.is_file() and file.stat().st_mode & 0o077 and "outputs" not in file.parts:
            public.append(file.read_text())
    assert not leaked("".join(public))
    assert task["env"]["LOCKSTEP_JOB_TOKEN"] not in "".join(public)


@pytest.mark.parametrize("on", ["local", "azureml"])
def test_a_log_that_may_repeat_them_is_private(on, env):
    for job, arguments in ("secret", ARGUMENTS), ("plain", []):
        words = ["submit", "--on", on, "--job-dir", job, "--", "echo", *arguments]
        lockstep(*words, env=env, umask=0).expect(0)
        lockstep("wait", job, env=env, umask=0).expect(0)
    assert leaked(Path("secret/job.log").read_text())
    assert Path("secret/job.log").stat().st_mode & 0o077 == 0
    assert Path("plain/job.log").stat().st_mode & 0o044


def test_a_refusal_repeats_none():
    env = stand_in("sbatch", 'cat "$2" >&2; exit 1')
    words = ["submit", "--on", "slurm", *FLAGS, "--", "echo", *ARGUMENTS]
    assert not leaked(lockstep(*words, env=env).expect(1).err)
    assert not leaked(lockstep("submit", "--env", f"HF-TOKEN={SECRETS[0]}", "true").expect(2).err)


def test_another_jobs_are_not_uploaded(env):
    job = lockstep("submit", *FLAGS, "true", env=env).expect(0).out.strip()
    lockstep("wait", job).expect(0)
    words = ["submit", "--on", "azureml", "--dry-run", "--code", ".", "true"]
    assert f"{job}/job.sh" in lockstep(*words).expect(2).err
    Path(".gitignore").write_text("job.sh\n")
    lockstep(*words).expect(0)


def test_a_sweeps_are_not_uploaded(env):
    flags = ["--sweep-dir", "sweeps/a", "--param", "api-token=sesame", "--metric", "loss"]
    lockstep("sweep", *flags, "--", "echo", "loss=1", env=env).expect(0)
    words = ["submit", "--on", "azureml", "--dry-run", "--code", ".", "true"]
    assert "add the line '/sweeps/a/" in lockstep(*words).expect(2).err
    Path(".amlignore").write_text("/sweeps/a/\n")
    lockstep(*words).expect(0)


@pytest.mark.parametrize("on", ["local", "azureml"])
def test_each_job_has_a_token_of_its_own_unless_the_user_has_one(on, env):
    def token(job, **more):
        lockstep("submit", "--on", on, "--job-dir", job, *telling(), env=env | more).expect(0)
        lockstep("wait", job, env=env).expect(0)
        return told(job)[0]["env"].get("LOCKSTEP_JOB_TOKEN", "")

    first, second = token("a"), token("b")
    assert len(first) == 64 and first != second
    assert token("c", LOCKSTEP_JOB_TOKEN="mine") == "mine"
