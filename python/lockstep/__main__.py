"""python -m lockstep [TRAINER FLAGS] SCRIPT [ARGUMENTS]: runs a script with lockstep's Trainer."""

import hashlib
import os
import runpy
import secrets
import signal
import sys

import torch  # noqa: F401  # Before NumPy, as in most scripts, or MKL loads a second threading layer.

from . import origin, seeding
from . import process as process  # Its reporter turns a UsageError into a message and status 2.
from .errors import UsageError
from .native import engine
from .options import Options, arguments_of_flags, parse_flags
from .packages import TrainerReplacer

_SEED_VARIABLE = "LOCKSTEP_SCRIPT_SEED"


def split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """The flags, and the script with its own. A flag's value may look like a script too."""
    error = None
    for index, word in enumerate(arguments):
        follows_flag = (
            index > 0 and arguments[index - 1].startswith("-") and "=" not in arguments[index - 1]
        )
        is_script = word.endswith(".py") or (
            not word.startswith("-") and (not follows_flag or os.path.isfile(word))
        )
        if word == "--":
            return arguments[:index], arguments[index + 1 :]
        if word == "-m" or is_script:
            if not follows_flag or word == "-m" or _is_complete(arguments[:index]):
                return arguments[:index], arguments[index:]
            error = error or index if word.endswith(".py") else error
    # A flag that is wrong then gets its own message.
    return (arguments[:error], arguments[error:]) if error else (arguments, [])


def _is_complete(flags: list[str]) -> bool:
    if {"--help", "-h", "--version"} & set(flags):
        return True
    try:
        parse_flags(flags, is_quiet=True)
    except UsageError:
        return False
    return True


def first_seed(flags: Options, place: engine.Place) -> int:
    """For what the script makes before its Trainer: alike on all ranks, and at every start."""
    stored = engine.stored_script_seed(flags["run_dir"]) if flags["run_dir"] else None
    for seed in (flags["seed"], os.environ.get(_SEED_VARIABLE), stored):
        if seed is not None:
            return int(seed)
    if not (place.scheduler_job or place.world_size > 1):
        return secrets.randbelow(seeding.SEEDS)
    launch = place.scheduler_job or place.launch_id or " ".join(sys.argv)
    return int.from_bytes(hashlib.sha256(launch.encode()).digest()[:4]) % seeding.SEEDS


def run_script(script: list[str]) -> None:
    sys.meta_path.insert(0, TrainerReplacer())
    if script[0] == "-m":
        sys.argv = script[1:]
        runpy.run_module(script[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = script
        sys.path[0] = os.path.dirname(os.path.realpath(script[0]))
        runpy.run_path(script[0], run_name="__main__")


def main() -> None:
    flags, script = split(sys.argv[1:])
    given = parse_flags(flags, is_quiet="LOCKSTEP_RANK" in os.environ)
    if given is None:
        return
    if script in ([], ["-m"]):
        raise UsageError("no script was named", "run python -m lockstep [FLAGS] SCRIPT [ARGUMENTS]")
    if script[0] != "-m" and not os.path.exists(script[0]):
        raise UsageError(f"there is no script {script[0]}", "name it after lockstep's flags")
    arguments = arguments_of_flags(given)
    origin.flags = given

    place = Options({"launcher": arguments.get("launcher")}).native().place(dict(os.environ))
    if place.scheduler_job:  # A warning of the time limit must wait for the Trainer's handlers.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGUSR2])
    seed = first_seed(Options(arguments), place)
    origin.script_seed = seed
    origin.passed_on = {_SEED_VARIABLE: str(seed)}
    os.environ.pop(_SEED_VARIABLE, None)
    seeding.seed_script(seed)
    run_script(script)


if __name__ == "__main__":
    main()
