"""Where a Trainer's calls run: in this process alone, as a rank of its job, or on ranks to come."""

import contextlib
import dataclasses
import os
import signal
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from .. import failures, forking, origin, process, process_group, seeding, supervisor
from ..errors import Stopped, UsageError
from ..native import engine
from ..options import Options
from . import lightning_names as names
from . import progress
from .lightning_files import keep_writing
from .lightning_names import pl
from .session import Session

_NO_TIMEOUT = 1e9
_OF_RUNTIME = ("accelerator", "device_ids", "timeout", "requeue_signal", "launcher", "backend")


class _Terminated(Stopped, names.SIGTERMException):  # type: ignore[misc]
    pass


@dataclasses.dataclass
class Place:
    rank: int = 0
    world_size: int = 1
    local_rank: int = 0
    local_world_size: int = 1
    node_rank: int = 0
    num_nodes: int = 1

    @staticmethod
    def of(source: engine.Job | engine.Place) -> "Place":
        """What a launcher does not tell is known once the ranks have met."""
        known = {one.name: getattr(source, one.name) for one in dataclasses.fields(Place)}
        return Place(**{name: value for name, value in known.items() if value is not None})


class Launch:
    def __init__(
        self, options: Options, request: tuple[Any, Any], sharded_blocks: list[type | str] | None
    ) -> None:
        """`request` is the devices and nodes that the script gave, whatever the flags say."""
        self.options = options
        self.sharded_blocks = sharded_blocks
        self.accumulation = 1
        self.device = torch.device("cpu")
        self.run_dir: Path | None = None
        self._request = request
        self._published: set[str] = set()
        self._is_inside_job = False
        self.is_alone = False
        try:
            self.place = self._find_place()[0]
        except UsageError:  # The first call reports it.
            ranks, nodes = options["devices"] or 1, options["num_nodes"] or 1
            self.place = Place(world_size=ranks * nodes, local_world_size=ranks, num_nodes=nodes)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_cleanup"}

    def _find_place(self) -> tuple[Place, engine.Place | None]:
        """With the launch's own word, unless this process is in a job already."""
        joined, devices = process.joined, self.options["devices"]
        wants_one = self._request == (1, 1)
        if joined is not None:
            self._is_inside_job = self.is_alone = (
                wants_one and process.first_request != self._request
            )
            if self.is_alone:
                return Place(), None
            if devices not in (None, joined.local_world_size):
                raise UsageError(
                    f"a Trainer asks for {devices} devices, but this script's ranks were started "
                    f"with {joined.local_world_size}",
                    "give all Trainers the same number, or 1; or use strategy='ddp_spawn' for each",
                )
            return Place.of(joined), None
        found = self.options.native().place(dict(os.environ))
        # The script is being run again, and has yet to reach the Trainer that started the ranks.
        self._is_inside_job = found.supervised and devices == 1 != found.local_world_size
        self.is_alone = self._is_inside_job or not (
            found.world_size > 1 or found.supervised or found.starts_ranks
        )
        return (Place(), None) if self._is_inside_job else (Place.of(found), found)

    def run(self, trainer: Any, model: Any, body: Callable[[], Any]) -> Any:
        """Runs `body`, which is one of Lightning's four calls, wherever it belongs."""
        self.place, found = self._find_place()
        if found is not None and found.starts_ranks:
            if self.options["strategy"] != "ddp_spawn" and origin.can_run_again():
                process.close_lone_job()
                supervisor.become(*self.options.spelled())
            if self.options["min_nodes"] or "LOCKSTEP_MIN_NODES" in os.environ:
                raise UsageError(
                    "forked ranks cannot go on without lost nodes",
                    "run a script with strategy='ddp', or leave min_nodes out",
                )
            return self._fork(trainer, model, body)
        try:
            with self._in_job(trainer, found):
                return body()
        except Stopped as stopped:
            engine.forget_signals()
            if stopped.signal != signal.SIGTERM:
                raise
            trainer._signal_connector.received_sigterm = True
            if callable(handler := signal.getsignal(signal.SIGTERM)):
                handler(signal.SIGTERM, None)  # The program's own, which Lightning calls too.
            raise _Terminated(stopped.signal) from None

    @contextlib.contextmanager
    def _in_job(self, trainer: Any, found: engine.Place | None) -> Iterator[None]:
        self._is_scheduled = bool(found and found.scheduler_job) or (
            found is None and not self.is_alone and process.is_scheduled
        )
        self._cleanup = contextlib.ExitStack()
        process.depth += 1
        try:
            with self._cleanup:
                yield
        except BaseException:
            if process.depth == 1:  # So that the run can be resumed from this very process.
                process.close_lone_job()
            raise
        finally:
            process.depth -= 1
            del self._cleanup

    def _fork(self, trainer: Any, model: Any, body: Callable[[], Any]) -> Any:
        def collect(result: Any) -> dict[str, Any]:
            connector = trainer._logger_connector
            return {
                "result": result,
                "weights": trainer.lightning_module.state_dict(),
                "loop": trainer.fit_loop.state_dict(),
                "state": (trainer.state, trainer.should_stop),
                "metrics": (
                    connector._callback_metrics,
                    connector._logged_metrics,
                    connector._progress_bar_metrics,
                ),
                "callbacks": {one.state_key: one.state_dict() for one in trainer.callbacks},
                "versions": [vars(one).get("_version") for one in trainer.loggers],
                "run": (self.run_dir, self._published, process.fits_done),
            }

        def adopt(mail: dict[str, Any]) -> Any:
            module = (
                trainer.lightning_module if model is None else getattr(model, "_orig_mod", model)
            )
            trainer.strategy.connect(module)
            module.trainer = trainer
            missing = module.load_state_dict(mail["weights"], strict=False).unexpected_keys
            if missing:
                engine.warn(
                    f"{missing[0]} and {len(missing) - 1} more were made on the ranks alone; "
                    "load them from a checkpoint"
                )
            trainer.fit_loop.load_state_dict(mail["loop"])
            progress.end_restart(trainer.fit_loop)
            trainer.state, trainer.should_stop = mail["state"]
            connector = trainer._logger_connector
            (
                connector._callback_metrics,
                connector._logged_metrics,
                connector._progress_bar_metrics,
            ) = mail["metrics"]
            for callback in trainer.callbacks:
                if state := mail["callbacks"].get(callback.state_key):
                    if isinstance(callback, pl.callbacks.ModelCheckpoint):
                        callback.dirpath = state["dirpath"]
                    callback.load_state_dict(state)
            for logger, version in zip(trainer.loggers, mail["versions"], strict=False):
                if version is not None:
                    logger._version = version
                    if isinstance(logger, pl.loggers.CSVLogger) and self.place.rank == 0:
                        keep_writing(logger)
            self.run_dir, self._published, fits_done = mail["run"]
            process.fits_done.update(fits_done)
            return mail["result"]

        self._forget_earlier_fits()
        return forking.run_on_forks(
            self.options.native(),
            lambda: self.run(trainer, model, body),
            collect,
            adopt,
            on_gpus=self.device.type != "cpu",
            max_restarts=self.options["max_restarts"] or 0,
            grace_period=float(self.options["grace_period"] or 30),
        )

    def _forget_earlier_fits(self) -> bool:
        """A notebook's cell that is run again means the same run, and not a further fit."""
        if self.options["run_dir"] is None:
            return False
        directory = Path(self.options["run_dir"]).absolute()
        is_again = (origin.is_interactive() and self.run_dir is None) or not directory.exists()
        if is_again and process.joined is None:
            process.fits_done.pop(directory, None)
        return is_again

    def _choose_directory(
        self, trainer: Any, *, is_fit: bool, is_resumed_by_itself: bool
    ) -> Path | str | None:
        """An empty name stands for the job's default, and None for no files."""
        is_tuning = any(getattr(one, "_early_exit", False) for one in trainer.callbacks)
        given = self.options["run_dir"]
        is_borrowed = process.depth > 1 or (
            self._is_inside_job and (given is None or not self._is_first_of_job())
        )
        if trainer.fast_dev_run or trainer.barebones or is_tuning or is_borrowed:
            return None
        if self._is_inside_job and Path(given).absolute() in process.of_job:
            return None
        if (known := given or self.run_dir) is not None:
            return Path(known).absolute()
        wants_files = trainer.checkpoint_callbacks or trainer.loggers or is_resumed_by_itself
        return "" if is_fit and wants_files else None

    def _is_first_of_job(self) -> bool:
        return process.joined is not None and process.joined.rank == 0

    def _start_job(self, options: Options, directory: Path | str | None) -> engine.Job:
        if not self.is_alone:
            process.is_scheduled = self._is_scheduled
            return process.join(options.native(), self._request, options["backend"])
        env = dict(os.environ)
        if self._is_inside_job:
            env = {
                name: value
                for name, value in env.items()
                if name not in (*engine.supervised_variables(), "LOCKSTEP_MIN_NODES")
            }
            options = options.changed(
                launcher="none",
                devices=1,
                num_nodes=None,
                min_nodes=None,
                max_restarts=None,
                backend=None,
            )
        if origin.is_interactive() or (options["timeout"] is None and not self._is_scheduled):
            options = options.changed(timeout=_NO_TIMEOUT)  # No other rank is kept waiting.
        if origin.is_interactive():
            engine.forget_signals()
        if process.depth > 1:
            job = process.start_job(options.native(), env, is_joined=False)
            self._cleanup.callback(job.finish)
            return job
        is_again = self._forget_earlier_fits()
        return process.lone_job(
            options.native(),
            env,
            [options[name] for name in _OF_RUNTIME],
            directory,
            is_new=is_again or directory == "",
        )

    def open_session(self, trainer: Any, ckpt_path: Any) -> Session:
        """Collective. It is closed when the call has ended, however that may be."""
        is_fit = trainer.state.fn == "fit"
        options = self.options
        intervals = (
            options[f"checkpoint_every_n_{unit}"] for unit in ("steps", "minutes", "epochs")
        )
        is_resumed_by_itself = bool(
            options["run_dir"]
            or self._is_scheduled
            or options["max_restarts"]
            or "LOCKSTEP_LEASE" in os.environ
            or any(intervals)
            or options["monitor"]
        )
        directory = self._choose_directory(
            trainer, is_fit=is_fit, is_resumed_by_itself=is_resumed_by_itself
        )
        options = options.changed(
            logger=options["logger"] or _logger_for(trainer, has_run_dir=bool(options["run_dir"]))
        )
        if not is_resumed_by_itself and not trainer.checkpoint_callbacks:
            options = options.changed(enable_checkpointing=False)

        threads = torch.get_num_threads()
        job = self._start_job(options, directory)
        self.place, self.device = Place.of(job), torch.device(job.device)
        if self.is_alone:
            self._cleanup.callback(torch.set_num_threads, threads)
            wants_group = isinstance(trainer.strategy, names.DDPStrategy)
            self._cleanup.enter_context(
                process_group.for_lone_rank(
                    job, wants_group=wants_group, hides_group=process.joined is not None
                )
            )
        else:
            names.rank_zero_only.rank = job.rank
        if not self.is_alone or options["timeout"] is not None:
            self._cleanup.callback(failures.StackSampler(job, options.native().timeout).end)

        calls_before = process.calls.before_call()
        seed = seeding.seed_of_lightning() if options["seed"] is None else options["seed"]
        if (
            trainer.state.fn == "predict" and seed is not None and calls_before > 0
        ):  # To sample anew.
            seed = engine.derive_seed(seed, seeding.Use.AFTER_CALL, calls_before, 1) % seeding.SEEDS
        setup = {
            "run_dir": directory,
            "fits_done": process.fits_done,
            "is_fit": is_fit,
            "is_resumed_by_itself": is_resumed_by_itself,
            "stated_seed": seed,
            "drawn_seed": torch.initial_seed() % seeding.SEEDS,
            "most_threads": threads,
        }
        self._cleanup.push(lambda _kind, error, _trace: self._close(trainer, job, error))
        session = trainer.strategy.session = Session(trainer, job, options, setup)
        if self.is_alone and process.depth == 1:
            process.note_directory(session.run_dir)
        elif session.run_dir is not None:
            process.of_job.add(session.run_dir)
        if is_fit:
            session.call.announce()
            session.open_fit(ckpt_path)
        elif ckpt_path is not None:  # These are other weights than the run's last.
            session.unpublished = self._published
        if not is_fit and session.call.fits_begun == 0:
            session.call.set_row(trainer.global_step, trainer.current_epoch)
        return session

    def note_failure(self, trainer: Any, error: BaseException) -> None:
        """Before Lightning's `on_exception` hooks, which may call collectives."""
        session = trainer.strategy.session
        if (
            session is None
            or session.ranks.job is None
            or isinstance(error, Stopped | names.TunerExit)
        ):
            return
        session.call.untime()
        process.exceptions += 1
        trainer.strategy.is_cut_off = not session.ranks.job.all_ranks_come(
            f"exception {process.exceptions}"
        )

    def _close(self, trainer: Any, job: engine.Job, error: BaseException | None) -> None:
        session, trainer.strategy.session = trainer.strategy.session, None
        if trainer.strategy.is_cut_off and error is not None:
            process.reporter.fail(error)
        if session is not None:
            self.run_dir = session.run_dir or self.run_dir
            if session.has_fitted:
                self._published = session.published
            if self.is_alone and error is not None and not isinstance(error, Stopped):
                session.call.record_failure(failures.describe(error).strip())
            if error is None:
                process.calls.after_call(session.call.seed)
                session.leave_loop()
                if session.run_dir is not None:
                    process.fits_done[session.run_dir] = session.call.fits_begun
            session.call.close()


def _logger_for(trainer: Any, *, has_run_dir: bool) -> str:
    """The run's own loggers. A script that logs to MLflow itself must not get two runs there."""
    if any(isinstance(one, pl.loggers.MLFlowLogger) for one in trainer.loggers):
        return "csv"
    return "auto" if trainer.loggers or has_run_dir else "none"
