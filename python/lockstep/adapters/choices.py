"""Lightning's strategies, accelerators and plug-ins as the engine's options, or refused by name."""

from collections.abc import Iterable
from typing import Any

from ..errors import UsageError
from . import lightning_names as names
from .lightning_names import pl

_STRATEGIES = {
    **{
        name: name for name in "auto ddp ddp_spawn ddp_cpu dp ddp2 horovod zero1 zero2 fsdp".split()
    },
    **{
        f"{kind}{suffix}": "ddp" if kind == "ddp" else "ddp_spawn"
        for kind in ("ddp", "ddp_spawn", "ddp_fork", "ddp_notebook")
        for suffix in ("", "_find_unused_parameters_true", "_find_unused_parameters_false")
    },
    "single_device": "auto",
    "deepspeed": "zero2",
    "deepspeed_stage_1": "zero1",
    "deepspeed_stage_2": "zero2",
    "deepspeed_stage_3": "fsdp",
}
_STRATEGY_REMEDY = "use 'ddp', 'ddp_spawn', 'dp', 'ddp2', 'zero1', 'zero2' or 'fsdp'"

# They tune DistributedDataParallel's speed, and change no result.
_DDP_TUNING = {"find_unused_parameters", "gradient_as_bucket_view", "static_graph", "bucket_cap_mb"}
_FSDP_STAGES = {"FULL_SHARD": "fsdp", "SHARD_GRAD_OP": "zero2", "NO_SHARD": "ddp"}


def refuse(what: str, remedy: str) -> UsageError:
    return UsageError(f"{what} cannot be honoured by lockstep's engine", remedy)


def _refuse_arguments(strategy: Any, given: dict[str, Any]) -> None:
    for name in (name for name, value in given.items() if value):
        raise refuse(f"{type(strategy).__name__}({name}=...)", "leave it out")


def _read_ddp(strategy: Any, options: dict[str, Any]) -> str:
    others = {
        name: True
        for name, value in strategy._ddp_kwargs.items()
        if name not in _DDP_TUNING and (name, value) != ("broadcast_buffers", True)
    }
    hooks = {
        name: getattr(strategy, f"_{name}")
        for name in ("ddp_comm_hook", "ddp_comm_wrapper", "model_averaging_period")
    }
    _refuse_arguments(strategy, {**others, **hooks})
    if strategy._timeout != type(strategy)()._timeout:
        options["timeout"] = options.get("timeout") or strategy._timeout
    options["backend"] = options.get("backend") or strategy._process_group_backend
    return "ddp" if strategy._start_method == "popen" else "ddp_spawn"


def _read_fsdp(strategy: Any, options: dict[str, Any]) -> str:
    given = {name: value for name, value in strategy.kwargs.items() if name != "use_orig_params"}
    policy = given.pop("auto_wrap_policy", None)
    classes = getattr(policy, "_module_classes", None) or getattr(policy, "keywords", {}).get(
        "transformer_layer_cls"
    )
    stage = _FSDP_STAGES.get(strategy.sharding_strategy.name)
    _refuse_arguments(
        strategy,
        {
            **dict.fromkeys(given, True),
            "auto_wrap_policy": policy is not None and not classes,
            "cpu_offload": strategy.cpu_offload.offload_params,
            "mixed_precision": strategy.mixed_precision,
            "activation_checkpointing_policy": strategy._activation_checkpointing_kwargs,
            "state_dict_type": strategy._state_dict_type != "full",
            "sharding_strategy": stage is None,
        },
    )
    options["sharded_blocks"] = options.get("sharded_blocks") or classes
    return stage or "fsdp"


def read_strategy(strategy: Any, options: dict[str, Any], plugins: list[Any]) -> str | None:
    """The engine's name for it, or None if Lightning does not know it either.

    What a stock Strategy was given is added to `options` and `plugins`.
    """
    if isinstance(strategy, str):
        name = strategy.lower()
        if name not in _STRATEGIES and name in names.strategies.StrategyRegistry:
            raise refuse(f"strategy='{strategy}'", _STRATEGY_REMEDY)
        return _STRATEGIES.get(name)
    if not isinstance(strategy, names.strategies.Strategy):
        return None
    readers = {
        names.SingleDeviceStrategy: lambda *_: "auto",
        names.DDPStrategy: _read_ddp,
        names.strategies.FSDPStrategy: _read_fsdp,
    }
    if type(strategy) not in readers:
        raise refuse(f"the Strategy {type(strategy).__name__}", _STRATEGY_REMEDY)
    held = (
        getattr(strategy, "cluster_environment", None),
        strategy._checkpoint_io,
        strategy._precision_plugin,
    )
    plugins.extend(one for one in held if one is not None)
    return str(readers[type(strategy)](strategy, options))


def read_accelerator(accelerator: Any) -> str | None:
    """ "cpu", "gpu" or "auto"; None if Lightning does not know it."""
    if type(accelerator) is pl.accelerators.CPUAccelerator:
        return "cpu"
    if type(accelerator) is pl.accelerators.CUDAAccelerator or accelerator == "cuda":
        return "gpu"
    if accelerator in ("auto", "cpu", "gpu"):
        return str(accelerator)
    if isinstance(accelerator, str) and accelerator not in pl.accelerators.AcceleratorRegistry:
        return None
    name = f"'{accelerator}'" if isinstance(accelerator, str) else type(accelerator).__name__
    raise refuse(f"accelerator={name}", "use 'cpu' or 'gpu'")


def as_list(plugins: Any) -> list[Any]:
    return list(plugins) if isinstance(plugins, Iterable) else [] if plugins is None else [plugins]


def read_plugins(plugins: list[Any], options: dict[str, Any]) -> list[Any]:
    """Those that Lightning is to keep: Precision and CheckpointIO plug-ins work as ever."""
    stock = names.environments
    launchers = (
        stock.SLURMEnvironment,
        stock.TorchElasticEnvironment,
        stock.MPIEnvironment,
        stock.LSFEnvironment,
        stock.KubeflowEnvironment,
        stock.LightningEnvironment,
    )
    foreign = tuple(
        getattr(names.plugins, name)
        for name in ("DeepSpeedPrecision", "FSDPPrecision", "XLAPrecision", "XLACheckpointIO")
    )
    kept = []
    for plugin in plugins:
        if type(plugin) is stock.SLURMEnvironment:
            if not plugin.auto_requeue:
                options["requeue_signal"] = options.get("requeue_signal") or "none"
            elif plugin.requeue_signal.name != "SIGUSR1":
                options["requeue_signal"] = (
                    options.get("requeue_signal") or plugin.requeue_signal.name
                )
        elif type(plugin) is names.plugins.TorchSyncBatchNorm:
            options["sync_batchnorm"] = True
        elif type(plugin) in launchers:
            continue  # lockstep finds each of these launchers by itself.
        elif isinstance(plugin, (names.ClusterEnvironment, names.plugins.LayerSync, *foreign)):
            raise refuse(
                f"the plug-in {type(plugin).__name__}",
                "leave it out; lockstep finds the launcher, and syncs batch norm, by itself",
            )
        else:
            kept.append(plugin)
    return kept
