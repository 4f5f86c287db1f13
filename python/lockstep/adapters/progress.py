"""Between Lightning's counters and limits, which callbacks read and change, and the engine's."""

import contextlib
from collections.abc import Iterator
from typing import Any

from ..native import engine
from ..replacing import replaced

NEVER = 2**60


def count_up_to(progress: Any, stage: str, batches: int) -> None:
    """Several batches of a rank may share one `batch_idx`, and a rank may see only some."""
    more = batches - getattr(progress.current, stage)
    if more > 0:
        setattr(progress.current, stage, batches)
        setattr(progress.total, stage, getattr(progress.total, stage) + more)


@contextlib.contextmanager
def as_in_epoch(fit_loop: Any, epoch: float) -> Iterator[None]:
    counts = fit_loop.epoch_progress.current
    with replaced(counts, "processed", epoch), replaced(counts, "completed", epoch):
        yield


def end_restart(fit_loop: Any) -> None:
    """The engine knows where to go on, so Lightning's loops are to take nothing for a restart."""
    epoch_loop = fit_loop.epoch_loop
    for loop in (
        fit_loop,
        epoch_loop,
        epoch_loop.val_loop,
        epoch_loop.automatic_optimization,
        epoch_loop.manual_optimization,
    ):
        loop._restarting = loop._loaded_from_state_dict = loop._resuming_from_checkpoint = False


def _settle(tracker: Any, count: int) -> None:
    for stage in vars(tracker):
        setattr(tracker, stage, count)


def position_of(fit_loop: Any) -> tuple[engine.Position, bool]:
    """Where an earlier fit or a `.ckpt` has left off, and whether that epoch is still to be begun.

    A `.ckpt` is written from within a hook, so the counters are first taken to that hook's end.
    """
    trainer, epoch_loop = fit_loop.trainer, fit_loop.epoch_loop
    epochs, batches = fit_loop.epoch_progress, epoch_loop.batch_progress
    position = engine.Position()
    done = batches.current.processed if fit_loop.restarting else 0
    is_whole = (
        batches.is_last_batch and batches.current.ready == done
    ) or done >= fit_loop.max_batches
    is_open = fit_loop.restarting and epochs.current.started > epochs.current.processed and done > 0
    # max_steps may have ended it early, and the epoch's end hooks were then called too soon.
    was_cut = done > 0 and not is_open and not is_whole
    reopens = was_cut and epochs.current.completed < epochs.current.processed
    if fit_loop.restarting:
        epoch_loop._batches_that_stepped = (
            trainer.global_step
            if trainer.lightning_module.automatic_optimization
            else batches.total.processed
        )
    for tracker in (epochs.current, epochs.total):
        _settle(tracker, tracker.processed - reopens)
        if is_open or reopens:
            tracker.ready = tracker.started = tracker.processed + 1
    if is_open or was_cut:
        was_in_batch = batches.current.completed < done
        _settle(batches.current, done)
        _settle(batches.total, batches.total.processed)
        batches.is_last_batch = is_whole
        position.batches, position.samples = done, done * fit_loop.batches_a_round
        position.epoch_end_due = is_open and is_whole
        validated = epoch_loop.val_loop.batch_progress
        is_unvalidated = was_in_batch or validated.current.ready > validated.current.completed
        if validated.current.ready > validated.current.completed:  # Those batches come again.
            for stage, count in vars(validated.total).items():
                setattr(validated.total, stage, count - validated.current.completed)
        position.validation_due = (
            is_open and is_unvalidated and epoch_loop._should_check_val_fx(None)
        )
        epoch_loop._batches_that_stepped -= position.validation_due  # It is counted after that.
    position.epoch = epochs.current.processed
    position.total_batches = batches.total.processed
    position.step = epoch_loop._batches_that_stepped + position.validation_due
    return position, was_cut and not reopens


def limits_of(fit_loop: Any, position: engine.Position) -> tuple[Any, ...]:
    """The arguments of `Call.set_limits`."""
    trainer = fit_loop.trainer
    max_steps, min_steps = fit_loop.max_steps, fit_loop.min_steps or 0
    if trainer.lightning_module.automatic_optimization:
        ahead = position.step - trainer.global_step
        max_steps, min_steps = None if max_steps == -1 else max_steps + ahead, min_steps + ahead
    else:  # Those count the optimizers' steps, of which a batch may take any number.
        max_steps = position.step if -1 != max_steps <= trainer.global_step else None
        min_steps = 0 if trainer.global_step >= min_steps else NEVER
    batches = None if fit_loop.max_batches == float("inf") else fit_loop.max_batches
    interval, epochs = trainer.val_check_batch, trainer.check_val_every_n_epoch or 0
    if interval is None:  # The clock decides.
        interval, epochs = NEVER, 0
    elif interval == float("inf") or (epochs and interval >= (batches or NEVER)):
        interval = None
    max_epochs = None if fit_loop.max_epochs in (None, -1) else fit_loop.max_epochs
    return (
        max_epochs,
        max_steps,
        fit_loop.min_epochs or 0,
        min_steps,
        batches,
        interval,
        epochs,
        trainer.accumulate_grad_batches,
    )


def is_over(fit_loop: Any, position: engine.Position) -> bool:
    """Whether a resumed fit has nothing left to do."""
    max_epochs, max_steps, *_ = limits_of(fit_loop, position)
    pairs = ((position.epoch, max_epochs), (position.step, max_steps))
    has_ended = any(limit is not None and done >= limit for done, limit in pairs)
    is_due = position.validation_due or position.epoch_end_due
    return (
        bool(has_ended or (fit_loop.trainer.should_stop and fit_loop._can_stop_early))
        and not is_due
    )
