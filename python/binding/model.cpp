#include "binding/model.h"

namespace lockstep::python {
namespace {

using MaybeTensor = std::optional<at::Tensor>;

/// Lets Python call `function`, which runs without its lock, for as long as this call lasts.
template <typename Result>
py::cpp_function lent(const std::function<Result()>& function) {
  return {[&function] { return function(); }, Unlocked()};
}

}  // namespace

NamedParameters PythonModel::named_parameters() const {
  return call_method<NamedParameters>(tensors_, "parameters");
}

NamedParameters PythonModel::named_buffers() const {
  return call_method<NamedParameters>(tensors_, "buffers");
}

std::optional<NamedTensors> PythonModel::state_dict() const {
  return call_method<NamedTensors>(tensors_, "state_dict");
}

std::set<const void*> PythonModel::sparse_parameters() const {
  std::set<const void*> found;
  for (const auto& one : call_method<std::vector<at::Tensor>>(tensors_, "sparse_parameters")) {
    found.insert(one.unsafeGetTensorImpl());
  }
  return found;
}

std::optional<std::vector<at::Tensor>> PythonModel::replaced_buffers() {
  return call_method<std::optional<std::vector<at::Tensor>>>(tensors_, "replaced_buffers");
}

Modes PythonModel::modes() const { return call_method<Modes>(tensors_, "modes"); }
void PythonModel::set_modes(const Modes& modes) { call_method(tensors_, "set_modes", modes); }

std::vector<NormLayer> PythonModel::norm_layers() const {
  using Found = std::tuple<std::string, MaybeTensor, MaybeTensor, MaybeTensor>;
  std::vector<NormLayer> layers;
  const at::Tensor none;
  for (const auto& [name, mean, weight, count] :
       call_method<std::vector<Found>>(tensors_, "norm_layers")) {
    layers.push_back({name, mean.value_or(none), weight.value_or(none), count.value_or(none)});
  }
  return layers;
}

Blocks PythonModel::sharded_blocks() const {
  using Found = std::pair<detail::ShardedBlock*, std::vector<at::Tensor>>;
  Blocks blocks;
  for (const auto& [wrapper, parameters] : call_method<std::vector<Found>>(tensors_, "blocks")) {
    for (const at::Tensor& one : parameters) {
      blocks.block_of[one.unsafeGetTensorImpl()] = static_cast<int>(blocks.wrappers.size());
    }
    blocks.wrappers.push_back(wrapper);
  }
  return blocks;
}

bool PythonModel::begin_batch(MicroBatch& micro) {
  micro.contents = call_method<std::optional<int>>(training, "begin_batch");
  return std::any_cast<std::optional<int>>(micro.contents).has_value();
}

void PythonModel::end_batch(MicroBatch& /*micro*/) { call_method(training, "end_batch"); }

at::Tensor PythonModel::training_step(MicroBatch& micro) {
  const auto turn = std::any_cast<std::optional<int>>(micro.contents);
  return call_method<MaybeTensor>(training, "training_step", turn).value_or(at::Tensor());
}

at::Tensor PythonModel::evaluation_step(Stage /*stage*/, MicroBatch& /*micro*/, int /*source*/) {
  call_method(evaluation, "step");
  return {};
}

void PythonModel::optimizer_step(const Closure& closure, const std::function<void()>& update) {
  const py::gil_scoped_acquire lock;
  call_method(training, "optimizer_step", lent(closure), lent(update));
}

void PythonModel::backward(const at::Tensor& /*loss*/, double factor,
                           const std::function<void()>& /*usual*/) {
  call_method(training, "backward", factor);
}

void PythonModel::offer_gathers(bool offers) {
  CollectiveScheduler::Service serve;
  if (offers && rank_.group.size() > 1) {
    serve = [this](const CollectiveScheduler::Operation& /*operation*/) {
      call_method(evaluation, "serve_gather");
    };
  }
  rank_.collectives.offer(CollectiveScheduler::kGatherBatch, serve);
}

void PythonModel::call(Hook hook) {
  switch (hook) {
    case Hook::kTrainStart:
    case Hook::kTrainEnd:
    case Hook::kTrainEpochStart:
    case Hook::kTrainEpochEnd:
    case Hook::kTrainBatchEnd:
      return call_method(training, name_of(hook));
    case Hook::kValidationEpochStart:
    case Hook::kTestEpochStart:
      offer_gathers(true);
      return call_method(evaluation, "begin");
    case Hook::kValidationEpochEnd:
    case Hook::kTestEpochEnd:
      offer_gathers(false);
      return call_method(evaluation, "end");
    default:  // Lightning's counterparts of the rest come at other moments.
      return;
  }
}

NamedTensors PythonModel::save_state() { return call_method<NamedTensors>(training, "save_state"); }
void PythonModel::load_state(const NamedTensors& /*state*/) { call_method(training, "load_state"); }

void bind_model(py::module_& module) {
  using detail::ShardedBlock;
  py::class_<ShardedBlock>(module, "Block")
      .def(py::init<>())
      .def(
          "before_forward",
          [](const ShardedBlock& block) {
            if (block.before_forward) block.before_forward();
          },
          Unlocked())
      .def(
          "after_forward",
          [](const ShardedBlock& block, const std::vector<at::Tensor>& outputs) {
            if (block.after_forward) block.after_forward(outputs);
          },
          Unlocked());
}

}  // namespace lockstep::python
