from types import ModuleType

def run(command: str, arguments: list[str], timm_models: ModuleType) -> int:
    """`lockstep COMMAND ARGUMENTS`, for train, predict and test. Returns the exit status."""
