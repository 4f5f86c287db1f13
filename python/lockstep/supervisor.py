"""What a script turns into when its ranks start: a process that holds none of its memory."""

import json
import os
import sys
from typing import NoReturn

from . import installation, origin

_VARIABLE = "LOCKSTEP_SUPERVISOR_OPTIONS"


def become(flags: list[str], recorded: dict[str, str], program: str) -> NoReturn:
    sys.stdout.flush()
    sys.stderr.flush()
    os.chdir(origin.directory)
    order = json.dumps([flags, recorded, program, origin.command()])
    # The script may have found this package through a sys.path of its own.
    home = os.path.dirname(os.path.dirname(__file__))
    code = f"import sys; sys.path[0] = {home!r}; from {__name__} import main; main()"
    os.execve(
        sys.executable,
        [sys.executable, "-c", code],
        {**os.environ, **installation.loader_variables(), **origin.passed_on, _VARIABLE: order},
    )


def main() -> None:
    from . import _engine  # Without torch's Python side, which would cost seconds and memory.

    flags, recorded, program, command = json.loads(os.environ.pop(_VARIABLE))
    _engine.Options(flags, recorded, program).supervise(dict(os.environ), command)
