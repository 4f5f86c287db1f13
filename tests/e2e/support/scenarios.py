"""Runs tests/programs/scenario, and reads what its ranks tell."""

import json
from collections import defaultdict

from harness import BUILD, run

SCENARIO = BUILD / "tests" / "bin" / "scenario"


def command(name, flags=""):
    return [SCENARIO, "--scenario", name, *flags.split()]


def play(name, flags="", **options):
    return run(*command(name, flags), **options)


def told(result, rank=0):
    """Every value that a rank told, in order, by name."""
    values = defaultdict(list)
    for line in result.out.splitlines():
        if line.startswith(f"@{rank} "):
            _, name, value = line.split(" ", 2)
            values[name].append(json.loads(value))
    return values


def last_told(result, rank=0):
    return {name: values[-1] for name, values in told(result, rank).items()}
