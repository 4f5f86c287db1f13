"""The Strategy that Lightning's objects see. It launches nothing, and wraps no module."""

import functools
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from .. import process
from ..collectives import Collectives, Differentiable, Gather
from ..errors import UsageError
from ..optimizers import ShardedOptimizer, lay_out_state
from . import lightning_names as names

if TYPE_CHECKING:
    from .data import Member
    from .launch import Launch
    from .session import Session


class Environment(names.ClusterEnvironment):  # type: ignore[misc]
    """This rank's place as lockstep finds it, so that Lightning looks for no launcher itself."""

    def __init__(self, launch: "Launch") -> None:
        self._launch = launch

    creates_processes_externally = True
    main_address = "127.0.0.1"
    main_port = 0

    @staticmethod
    def detect() -> bool:
        return False

    def world_size(self) -> int:
        return self._launch.place.world_size

    def global_rank(self) -> int:
        return self._launch.place.rank

    def local_rank(self) -> int:
        return self._launch.place.local_rank

    def node_rank(self) -> int:
        return self._launch.place.node_rank

    def set_world_size(self, size: int) -> None:
        pass

    def set_global_rank(self, rank: int) -> None:
        pass


class _OnEngine:
    """What the strategies for one rank and for several share."""

    launch: "Launch"
    session: "Session | None" = None
    is_cut_off = False
    """An exception has taken this rank out of step, so its collectives must do nothing."""
    syncs_batch_norm = False
    lightning_module: Any
    optimizers: list[torch.optim.Optimizer]
    world_size: int

    @property
    def ranks(self) -> Collectives:
        if self.is_cut_off:
            return Collectives(None)
        if self.session is not None:
            return self.session.ranks
        return Collectives(None if self.launch.is_alone else process.joined)

    @property
    def root_device(self) -> torch.device:
        return self.launch.device

    def model_to_device(self) -> None:
        self.lightning_module.to(self.root_device)

    def setup_optimizers(self, trainer: Any) -> None:
        names.strategies.Strategy.setup_optimizers(self, trainer)
        if self.session is not None and not self.session.checkpoints.has_optimizers:
            self.session.checkpoints.note_optimizers()

    def _setup_model(self, model: nn.Module) -> nn.Module:
        if self.session is not None:
            self.session.after_setup()
        return model

    def batches_a_round(self, member: "Member", *, is_training: bool) -> int:
        """The batches of all ranks that share one `batch_idx`."""
        trainer = self.lightning_module.trainer
        wanted, size = self.launch.options["global_batch_size"], member.batch_size
        first_accumulation = self.launch.accumulation
        if not is_training:
            return (
                max(wanted // first_accumulation // size, 1) if wanted and size else self.world_size
            )
        sharers = first_accumulation * (1 if member.is_dealt else self.world_size)
        if wanted and (size is None or wanted % (size * sharers) != 0):
            parts = f"{size or 'varying'} samples x {first_accumulation} accumulated" + (
                "" if member.is_dealt else f" x {self.world_size} ranks' streams"
            )
            raise UsageError(
                f"global_batch_size={wanted} is no multiple of the loader's batches ({parts})",
                "choose one that is, since a loader's batch is never split",
            )
        a_round = wanted // size // first_accumulation if wanted else None
        if self.session is None or trainer.state.fn != "fit":
            return a_round or self.world_size
        accumulation = trainer.accumulate_grad_batches
        return self.session.call.choose_batching(accumulation, a_round and a_round * accumulation)

    def parts_of_batch(self, loader: Any) -> int:
        """Under dp and ddp2 a loader's batch is a node's, and each of its ranks takes a part."""
        options, parts = self.launch.options, self.launch.place.local_world_size
        if options["strategy"] not in ("dp", "ddp2") or options["global_batch_size"] or parts == 1:
            return 1
        size = getattr(loader.batch_sampler, "batch_size", None)
        if not isinstance(size, int) or size < parts:
            raise UsageError(
                f"strategy='{options['strategy']}' cannot cut batches of "
                f"{size or 'varying size'} for {parts} ranks",
                "use 'ddp', or larger batches",
            )
        return parts

    @property
    def _optimization(self) -> Any:
        return self.session and self.session.training and self.session.training.optimization

    def backward(
        self, closure_loss: torch.Tensor, optimizer: Any, *arguments: Any, **options: Any
    ) -> Any:
        if not self._optimization or not self._optimization.is_manual:
            return names.strategies.Strategy.backward(
                self, closure_loss, optimizer, *arguments, **options
            )
        self._optimization.manual_backward(closure_loss, *arguments, **options)
        return closure_loss.detach()

    def optimizer_step(
        self, optimizer: Any, closure: Callable[[], Any], model: Any = None, **options: Any
    ) -> Any:
        if self._optimization and self._optimization.owns(optimizer):
            return self._optimization.step(optimizer, closure, **options)
        return names.strategies.Strategy.optimizer_step(self, optimizer, closure, model, **options)

    sharded: ShardedOptimizer | None = None
    """That of the last fit, which still has the optimizer's state."""

    def optimizer_state(self, optimizer: Any) -> dict[str, Any]:
        if self.sharded is not None and self.sharded.optimizer is getattr(
            optimizer, "_optimizer", optimizer
        ):
            if self.is_cut_off:
                raise UsageError(
                    "a sharded optimizer cannot be saved by one rank",
                    "resume from the run's own checkpoints",
                )
            return self.sharded.state_dict()
        state: dict[str, Any] = names.strategies.Strategy.optimizer_state(self, optimizer)
        return state

    def load_optimizer_state_dict(self, checkpoint: dict[str, Any]) -> None:
        names.strategies.Strategy.load_optimizer_state_dict(self, checkpoint)
        for optimizer in self.optimizers:
            lay_out_state(optimizer)
        if self.sharded is not None:
            self.sharded.forget()

    def lightning_module_state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = self.lightning_module.state_dict()
        if (
            self.session is not None
            and self.session.shards
            and self.session.call.is_fitting
            and not self.is_cut_off
        ):
            whole = self.session.call.fill_in(self.session.tensors.state_dict())
            state.update({name: one.detach() for name, one in whole.items()})
        return state

    def save_checkpoint(
        self, checkpoint: dict[str, Any], filepath: Any, storage_options: Any = None
    ) -> None:
        if self.session is not None:
            self.session.lightning_files.before_writing(str(filepath))
        names.strategies.Strategy.save_checkpoint(self, checkpoint, filepath, storage_options)
        self.ranks.follow_rank_0(f"saved {filepath} at step {self.lightning_module.global_step}")

    def __getstate__(self) -> dict[str, Any]:
        return {**names.strategies.Strategy.__getstate__(self), "session": None, "sharded": None}


class OneRank(_OnEngine, names.SingleDeviceStrategy):  # type: ignore[misc]
    def __init__(self, launch: "Launch") -> None:
        super().__init__()
        self.launch = launch

    def setup(self, trainer: Any) -> None:
        names.strategies.Strategy.setup(self, trainer)


class Ranks(_OnEngine, names.DDPStrategy):  # type: ignore[misc]
    def __init__(self, launch: "Launch") -> None:
        super().__init__(cluster_environment=Environment(launch))
        self.launch = launch
        self._asked: torch.Tensor | None = None
        self._answer: Gather | None = None

    @property
    def distributed_sampler_kwargs(self) -> dict[str, int]:
        return {"num_replicas": self.world_size, "rank": self.global_rank}

    def _configure_launcher(self) -> None:
        pass

    def set_world_ranks(self) -> None:
        pass

    def setup_environment(self) -> None:
        names.strategies.Strategy.setup_environment(self)

    def setup(self, trainer: Any) -> None:
        # The engine's batch norm leaves out the ranks that have no batch, and runs on CPUs too.
        converted = [
            one for one in self.lightning_module.modules() if isinstance(one, nn.SyncBatchNorm)
        ]
        for layer in converted:
            vars(layer)["forward"] = functools.partial(
                nn.modules.batchnorm._BatchNorm.forward, layer
            )
        self.syncs_batch_norm = bool(converted or self.launch.options["sync_batchnorm"])
        names.strategies.Strategy.setup(self, trainer)

    def teardown(self) -> None:
        for layer in self.lightning_module.modules() if self.lightning_module is not None else ():
            if isinstance(layer, nn.SyncBatchNorm):
                vars(layer).pop("forward", None)
        names.strategies.Strategy.teardown(self)

    def pre_backward(self, closure_loss: torch.Tensor) -> None:
        pass

    def barrier(self, name: str | None = None, *_: Any, **__: Any) -> None:
        if name != "Trainer.save_checkpoint":  # Rank 0 may save by itself.
            self.ranks.barrier(f"barrier({name or ''})")

    def broadcast(self, obj: Any, src: int = 0) -> Any:
        return self.ranks.broadcast("broadcast()", obj, src)

    def reduce(self, tensor: Any, group: Any = None, reduce_op: Any = "mean") -> Any:
        return tensor if self.ranks.size == 1 else super().reduce(tensor, group, reduce_op)

    def reduce_boolean_decision(self, decision: bool, all: bool = True) -> bool:
        name = "reduce_boolean_decision()"
        return (
            not self.ranks.any(name, not decision)[0]
            if all
            else self.ranks.any(name, bool(decision))[0]
        )

    def all_gather(
        self, tensor: torch.Tensor, group: Any = None, sync_grads: bool = False
    ) -> torch.Tensor:
        """Leaves out the ranks that have no batch. Unequal lengths come back as (1, total, ...)."""
        session, ranks = self.session, self.ranks
        turns = self._optimization.turns if self._optimization else []
        in_step = bool(turns) and session is not None and session.call.in_batch()
        if in_step and session is not None and session.is_exact:
            raise UsageError(
                "all_gather in a training step makes the result depend on the number of ranks",
                "leave out deterministic=True or global_batch_size",
            )
        if ranks.size == 1:
            return (tensor if sync_grads else tensor.detach()).unsqueeze(0)
        if group not in (None, torch.distributed.group.WORLD):
            gathered: torch.Tensor = super().all_gather(tensor, group, sync_grads)
            return gathered
        if not turns and session is not None and session.call.in_batch():
            self._asked = tensor
            session.call.ask_to_gather()
            assert self._answer is not None
            return self._answer.joined()
        is_filler = bool(turns) and turns[-1].is_filler
        gather = Gather(ranks, None if is_filler else tensor, tensor.device)
        if in_step and not gather.is_even:
            warnings.warn(
                "the ranks' batches differ in size, so all_gather gives (1, total, ...): an offset "
                "of rank x batch size is wrong there; drop_last=True avoids such batches",
                stacklevel=1,
            )

        def result() -> torch.Tensor:  # A filler gets what suits any code, and counts for nothing.
            return torch.stack([tensor.detach()] * ranks.size) if is_filler else gather.joined()

        if not sync_grads or not tensor.requires_grad:
            return result()
        linked: torch.Tensor = Differentiable.apply(  # type: ignore[no-untyped-call]
            tensor, result, lambda gradient: gather.own_gradient(None if is_filler else gradient)
        )
        return linked

    def serve_gather(self) -> None:
        """For an all_gather in an evaluation step, whether or not this rank is in one."""
        asked, self._asked = self._asked, None
        self._answer = Gather(self.ranks, asked, self.root_device)
