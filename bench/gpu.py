"""Samples a second on one GPU, beside Lightning, tuned DDP and torch.compile. One run of each."""

import argparse
import dataclasses
import time
from pathlib import Path

from lib import markdown
from lib.contenders import COMPILED, DDP, LIGHTNING, LOCKSTEP, Contenders
from lib.processes import Failed, scratch_directory
from lib.workloads import GPU_WORKLOADS

FROM_PYTHON = "lockstep, Python"
NAMES = [LOCKSTEP, LIGHTNING, FROM_PYTHON, DDP, COMPILED]  # The last takes longest to start.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lockstep", type=Path, required=True)
    parser.add_argument("--seconds", type=float, default=1800, help="the most for all of it")
    parser.add_argument("--steps", type=int, help="in place of each workload's own number")
    parser.add_argument("--only", choices=GPU_WORKLOADS)
    arguments = parser.parse_args()
    deadline = time.monotonic() + arguments.seconds
    workloads = [work for work in GPU_WORKLOADS.values() if arguments.only in (None, work.name)]

    rates: dict[tuple[str, str], float] = {}
    failures = []
    with scratch_directory() as scratch:
        for name in NAMES:
            for work in workloads:
                left = max(deadline - time.monotonic(), 0)
                patience = left if name == COMPILED else min(left, arguments.seconds / 4)
                contenders = Contenders(arguments.lockstep, None, scratch, [], patience)
                steps, is_python = arguments.steps or work.steps, name == FROM_PYTHON
                work = dataclasses.replace(work, steps=steps, from_python=is_python)
                try:
                    rates[work.name, name] = contenders.rate(LOCKSTEP if is_python else name, work)
                except Failed as failure:
                    last_lines = "\n".join(str(failure).strip().splitlines()[-8:])
                    failures.append(
                        f"{name} has no figure for {work.name}:\n```\n{last_lines}\n```\n"
                    )

    def cell(work: str, name: str) -> str:
        rate, base = rates.get((work, name)), rates.get((work, LIGHTNING))
        if rate is None:
            return "none"
        return markdown.number(rate) + (f" ({rate / base:.2f}x)" if base else "")

    rows = [[work.name, *(cell(work.name, name) for name in NAMES)] for work in workloads]
    print(
        markdown.table("Samples a second, and the ratio to Lightning", ["Work", *NAMES], rows),
        end="",
    )
    print("\n".join(failures))
    if any(
        (work.name, name) not in rates for work in workloads for name in (LOCKSTEP, FROM_PYTHON)
    ):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
