"""What `lockstep train`, `predict` and `test` turn into when their model is one of timm's."""

import signal
import sys

from . import native as native  # Loads torch first, and checks its release.
from . import timm_models


def main() -> None:
    from . import _image_job

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler would wait for Python to run.
    sys.exit(_image_job.run(sys.argv[1], sys.argv[2:], timm_models))


if __name__ == "__main__":
    main()
