"""Every name that the adapters import from Lightning, from whichever of its packages they serve."""

import importlib
from typing import TYPE_CHECKING, Any

from ..packages import ADAPTERS

PACKAGE = next(package for package, adapters in ADAPTERS.items() if adapters == __package__)
_FABRIC = "lightning.fabric" if PACKAGE == "lightning.pytorch" else "lightning_fabric"

if TYPE_CHECKING:
    from lightning import pytorch

    pl = pytorch
else:
    pl = importlib.import_module(PACKAGE)


def _module(name: str) -> Any:
    return importlib.import_module(f"{PACKAGE}.{name}")


# `python -m lockstep` puts lockstep's in its place.
LightningTrainer: Any = next(
    one for one in pl.Trainer.__mro__ if one.__module__ == f"{PACKAGE}.trainer.trainer"
)

call = _module("trainer.call")
data_connector = _module("trainer.connectors.data_connector")
CheckpointConnector: Any = _module("trainer.connectors.checkpoint_connector")._CheckpointConnector
LoggerConnector: Any = _module("trainer.connectors.logger_connector")._LoggerConnector
SignalConnector: Any = _module("trainer.connectors.signal_connector")._SignalConnector
ResultCollection: Any = _module("trainer.connectors.logger_connector.result")._ResultCollection
RunningStage: Any = _module("trainer.states").RunningStage

FitLoop: Any = _module("loops.fit_loop")._FitLoop
EpochLoop: Any = _module("loops.training_epoch_loop")._TrainingEpochLoop
EvaluationLoop: Any = _module("loops.evaluation_loop")._EvaluationLoop
PredictionLoop: Any = _module("loops.prediction_loop")._PredictionLoop
Closure: Any = _module("loops.optimization.automatic").Closure
ClosureResult: Any = _module("loops.optimization.automatic").ClosureResult
no_grad_context: Any = _module("loops.utilities")._no_grad_context
select_data_fetcher: Any = _module("loops.utilities")._select_data_fetcher

strategies = _module("strategies")
plugins = _module("plugins")
environments = _module("plugins.environments")
DDPStrategy: Any = strategies.DDPStrategy
SingleDeviceStrategy: Any = strategies.SingleDeviceStrategy
ClusterEnvironment: Any = environments.ClusterEnvironment
CsvWriter: Any = _module("loggers.csv_logs").ExperimentWriter

CombinedLoader: Any = _module("utilities.combined_loader").CombinedLoader
extract_batch_size: Any = _module("utilities.data").extract_batch_size
batch_sizes_in: Any = _module("utilities.data")._extract_batch_size
is_param_in_hook_signature: Any = _module("utilities.signature_utils").is_param_in_hook_signature
isolate_rng: Any = _module("utilities.seed").isolate_rng
rank_zero_only: Any = _module("utilities.rank_zero").rank_zero_only
move_data_to_device: Any = _module("utilities").move_data_to_device
SIGTERMException: Any = _module("utilities.exceptions").SIGTERMException
TunerExit: Any = _module("utilities.exceptions")._TunerExitException

_fabric_data = importlib.import_module(f"{_FABRIC}.utilities.data")
set_sampler_epoch: Any = _fabric_data._set_sampler_epoch
add_worker_init_fn: Any = _fabric_data._auto_add_worker_init_fn
