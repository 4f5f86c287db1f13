"""The running state of torchmetrics' Metrics, which no `state_dict` holds."""

from collections.abc import Sequence
from typing import Any

import torch
from torchmetrics import Metric
from torchmetrics.utilities.data import dim_zero_cat

from .collectives import Collectives
from .errors import UsageError

State = dict[str, Any]
_UPDATES = "_update_count"


def _copied(value: Any) -> Any:
    return value.detach().clone() if isinstance(value, torch.Tensor) else list(value)


def read(metric: Metric) -> State:
    return {
        _UPDATES: metric.update_count,
        **{name: _copied(value) for name, value in metric.metric_state.items()},
    }


def write(metric: Metric, state: State) -> None:
    for name, value in state.items():
        if isinstance(value, torch.Tensor):
            value = value.to(metric.device, copy=True)
        elif isinstance(value, list):
            value = [
                one.to(metric.device) if isinstance(one, torch.Tensor) else one for one in value
            ]
        setattr(metric, name, value)
    metric._computed = None


def combine(metric: Metric, name: str, states: Sequence[State]) -> State:
    """Several ranks' states as one rank's, by the Metric's own reductions."""
    states = [one for one in states if one[_UPDATES] > 0]
    if len(states) <= 1:
        return (
            states[0]
            if states
            else {_UPDATES: 0, **{key: _copied(value) for key, value in metric._defaults.items()}}
        )
    combined: State = {_UPDATES: sum(one[_UPDATES] for one in states)}
    for key, reduce in metric._reductions.items():
        values = [one[key] for one in states]
        if isinstance(values[0], list):
            combined[key] = [part for value in values for part in value]
        elif callable(reduce):
            combined[key] = reduce(torch.stack(values))
        else:
            raise UsageError(
                f"the Metric {name} is in mid-epoch, and cannot merge the states of several ranks",
                "resume on no fewer ranks, or from a checkpoint at an epoch's end",
            )
    return combined


def fill_empty_lists(metrics: dict[str, Metric], ranks: Collectives) -> None:
    """Collective. A Metric cannot gather a list that is empty on some rank, which had no batch."""
    lists = {
        (name, key): values
        for name, metric in metrics.items()
        for key, values in metric.metric_state.items()
        if isinstance(values, list) and metric._reductions[key] is dim_zero_cat
    }
    mine = {place: (one[0].shape[1:], one[0].dtype) for place, one in lists.items() if one}
    for theirs in ranks.all_gather("comparing the ranks' Metrics", mine):
        for place in theirs.keys() & lists.keys():
            if not lists[place]:
                shape, dtype = theirs[place]
                lists[place].append(
                    torch.empty(0, *shape, dtype=dtype, device=metrics[place[0]].device)
                )
