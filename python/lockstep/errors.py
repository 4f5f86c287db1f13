"""What the Trainer raises."""


class Error(RuntimeError):
    """A failure, with its cause and its remedy."""

    exit_status = 1

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause}\n  fix: {remedy}" if remedy else cause)


class UsageError(Error):
    """Bad usage or input, which no retry can mend."""

    exit_status = 2


class RanksFailed(Error):
    """The ranks that this process forked have failed, and have printed why."""


class Stopped(SystemExit):
    """A stop signal was honoured, and the run saved. The process exits with 128 + the signal."""

    def __init__(self, signal: int) -> None:
        super().__init__(128 + signal)
        self.signal = signal
