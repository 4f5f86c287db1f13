// A Call as Python sees it, with the controls of its fit.
#include "binding/call.h"
#include "run/directory/run_directory.h"
#include "train/fit_controls.h"
#include "train/step/training_step.h"

namespace lockstep::python {
namespace {

/// This rank's part of a parameter: where it begins in the parameter's memory, its values, and its
/// gradients if it is to be updated.
using Shard = std::tuple<at::Tensor, std::int64_t, at::Tensor, std::optional<at::Tensor>>;

OptimizerSet& optimizers_of(const Call& call) { return call.controls().step().optimizers(); }
DistributedOptimizer& optimizer_of(const Call& call) { return optimizers_of(call).all().front(); }

std::vector<Shard> shards_of(const Call& call) {
  DistributedOptimizer& optimizer = optimizer_of(call);
  const FlatParameters& flat = optimizer.parameters();
  std::vector<Shard> shards;
  for (std::size_t i = 0; i < flat.parameters().size(); ++i) {
    const FlatParameter& parameter = flat.parameters()[i];
    const Bucket& bucket = flat.buckets()[parameter.bucket];
    const std::int64_t begin = std::max(parameter.range.begin, bucket.owned.begin);
    const std::int64_t end =
        std::min(parameter.range.begin + parameter.values.numel(), bucket.owned.end);
    if (begin >= end) continue;
    const auto part = [&](const at::Tensor& owned) {
      return owned.narrow(0, begin - bucket.owned.begin, end - begin);
    };
    const bool is_updated = optimizer.has_gradients() && flat.is_to_be_updated(i);
    shards.emplace_back(parameter.handles[0], begin - parameter.range.begin,
                        part(bucket.owned_values),
                        is_updated ? std::optional(part(bucket.owned_gradients)) : std::nullopt);
  }
  return shards;
}

NamedTensors fill_in(const Call& call, NamedTensors tensors) {
  if (ParameterShards* const shards = optimizers_of(call).shards()) shards->fill_in(tensors);
  return tensors;
}

void set_limits(Call& call, std::optional<std::int64_t> max_epochs,
                std::optional<std::int64_t> max_steps, std::int64_t min_epochs,
                std::int64_t min_steps, std::optional<std::int64_t> batches,
                std::optional<std::int64_t> validation_interval, std::int64_t validation_epochs,
                std::int64_t accumulate) {
  const auto or_all = [](std::optional<std::int64_t> count) {
    return count ? BatchLimit(*count) : BatchLimit(1.0);
  };
  Limits& limits = call.plan().limits;
  limits.max_epochs = max_epochs;
  limits.max_steps = max_steps;
  limits.min_epochs = min_epochs;
  limits.min_steps = min_steps;
  limits.train_batches = or_all(batches);
  limits.val_check_interval = or_all(validation_interval);
  limits.check_val_every_n_epoch = validation_epochs;
  call.plan().batches.accumulate_grad_batches = accumulate;
}

void bind_requests(py::module_& module) {
  py::enum_<Stage>(module, "Stage", py::module_local())
      .value("validate", Stage::kValidate)
      .value("test", Stage::kTest)
      .value("predict", Stage::kPredict);
  py::class_<Position>(module, "Position", py::module_local())
      .def(py::init<>())
      .def_readwrite("step", &Position::step)
      .def_readwrite("epoch", &Position::epoch)
      .def_readwrite("samples", &Position::samples)
      .def_readwrite("batches", &Position::batches)
      .def_readwrite("total_batches", &Position::total_batches)
      .def_readwrite("validation_due", &Position::validation_due)
      .def_readwrite("epoch_end_due", &Position::epoch_end_due);
  py::class_<FitRequest>(module, "FitRequest")
      .def(py::init<py::handle, py::handle, py::handle>())
      .def_readwrite("validation_description", &FitRequest::validation_description)
      .def_readwrite("fixed", &FitRequest::fixed)
      .def_readwrite("accepted", &FitRequest::accepted)
      .def_readwrite("position", &FitRequest::position)
      .def_readwrite("is_manual", &FitRequest::is_manual)
      .def_readwrite("reruns_closure", &FitRequest::reruns_closure)
      .def_readwrite("keeps_gradients", &FitRequest::keeps_gradients)
      .def_readwrite("tolerates_overflow", &FitRequest::tolerates_overflow)
      .def_readwrite("scales_loss", &FitRequest::scales_loss)
      .def_readwrite("syncs_batch_norm", &FitRequest::syncs_batch_norm)
      .def_readwrite("saves", &FitRequest::saves)
      .def_readwrite("saves_within_validation", &FitRequest::saves_within_validation);
  py::class_<Call::Setup>(module, "CallSetup")
      .def(py::init<std::optional<Path>, std::map<Path, int>, bool, bool,
                    std::optional<std::int64_t>, std::int64_t, int>(),
           py::arg("run_dir"), py::arg("fits_done"), py::arg("is_fit"),
           py::arg("is_resumed_by_itself"), py::arg("stated_seed"), py::arg("drawn_seed"),
           py::arg("most_threads"));
}

void bind_controls(py::class_<Call>& type) {
  type.def_property_readonly("is_fitting",
                             [](Call& call) { return call.model().controls() != nullptr; })
      .def("set_limits", set_limits)
      .def("set_stop", [](const Call& call, bool stops) { call.controls().set_stop(stops); })
      .def("validate_now", [](const Call& call) { call.controls().validate_now(); })
      .def("set_loss_weight",
           [](const Call& call, double weight) { call.controls().set_loss_weight(weight); })
      .def("note_new_tensors", [](Call& call) { call.model().has_changed = true; })
      .def("accept_gradients", [](const Call& call) { optimizer_of(call).accept_gradients(); })
      .def(
          "clip_gradients",
          [](const Call& call, bool by_value, double limit) {
            DistributedOptimizer& optimizer = optimizer_of(call);
            if (!optimizer.has_gradients()) return;
            optimizer.clip({by_value ? Clipping::By::kValue : Clipping::By::kNorm, limit});
          },
          Unlocked())
      .def(
          "share_of_loss", [](const Call& call) { return call.controls().step().share_of_loss(); },
          Unlocked())
      .def(
          "average_gradients", [](const Call& call) { call.controls().step().average_gradients(); },
          Unlocked())
      .def("layouts", [](const Call& call) { return optimizers_of(call).layouts(); })
      .def("shows_gradients",
           [](const Call& call) {
             return !optimizer_of(call).parameters().layout().shards_gradients;
           })
      .def("shards", shards_of)
      .def("fill_in", fill_in, Unlocked())
      .def(
          "with_whole_parameters",
          [](const Call& call, const std::function<void()>& body) {
            call.controls().with_whole_parameters(body);
          },
          Unlocked());
}

}  // namespace

void bind_call(py::module_& module) {
  bind_requests(module);
  py::class_<Call> type(module, "Call");
  type.def(py::init<Job&, Options, py::handle, const Call::Setup&>(), py::keep_alive<1, 2>(),
           py::keep_alive<1, 4>(), Unlocked())
      .def_property_readonly("seed", [](const Call& call) { return call.rank().seed; })
      .def_property_readonly("run_dir", &Call::run_dir)
      .def_property_readonly("fit_dir", [](const Call& call) { return call.run().path(); })
      .def_property_readonly("fits_begun", [](const Call& call) { return call.run().fits_begun(); })
      .def_property_readonly("position", &Call::position)
      .def_property_readonly("saved_position", &Call::saved_position)
      .def("show_run", &Call::show_run)
      .def("announce", &Call::announce)
      .def("enter",
           [](Call& call, bool is_set_up, bool timed) {
             call.phases().enter(is_set_up ? "set-up" : "the program's own code", timed);
           })
      .def("untime", [](Call& call) { call.phases().untime(); })
      .def("close", &Call::close, Unlocked())
      .def("open_fit", &Call::open_fit, Unlocked())
      .def("check_settings", &Call::check_settings)
      .def("read_checkpoint", &Call::read_checkpoint, Unlocked())
      .def("start_weights", &Call::start_weights, Unlocked())
      .def("choose_batching", &Call::choose_batching)
      .def("fit", &Call::fit, Unlocked())
      .def("evaluate", &Call::evaluate, Unlocked())
      .def("in_batch", [](const Call& call) { return call.rank().collectives.in_round(); })
      .def(
          "ask_to_gather",
          [](const Call& call) {
            call.rank().collectives.ask(CollectiveScheduler::kGatherBatch, 0);
          },
          Unlocked())
      .def(
          "publish",
          [](Call& call, const Metrics& values, bool to_loggers) {
            call.log().publish(values, to_loggers);
          },
          Unlocked())
      .def("set_row", [](const Call& call, std::int64_t step,
                         std::int64_t epoch) { call.run().set_position(step, epoch, epoch); })
      .def(
          "record_failure",
          [](const Call& call, const std::string& cause) {
            call.run().record_failure(cause, true);
          },
          Unlocked());
  bind_controls(type);
}

}  // namespace lockstep::python
