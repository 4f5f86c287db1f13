#include "train/resume/program_state.h"

#include <fmt/format.h>
#include <lockstep/error.h>
#include <lockstep/module.h>

#include <set>

#include "base/console.h"
#include "base/text.h"
#include "run/weights/weights.h"
#include "train/resume/model_state.h"
#include "train/resume/tensor_io.h"

namespace lockstep {
namespace {

using detail::Context;

std::vector<std::pair<std::string, Hooks*>> hooks_by_prefix(const Context& context) {
  std::vector<std::pair<std::string, Hooks*>> all;
  std::map<std::string, int> seen;
  for (const auto& pointer : context.callbacks) {
    Callback& callback = *pointer;
    const std::string type = c10::demangle(typeid(callback).name());
    all.emplace_back(fmt::format("callback/{}/{}/", type, seen[type]++), &callback);
  }
  all.emplace_back("module/", context.module);
  return all;
}

void load_init_weights(Context& context) {
  const TrainerOptions& options = context.options;
  const LoadReport report =
      load_weights(*context.module, options.init_weights,
                   {options.init_weights_strip_prefix, options.init_weights_add_prefix,
                    options.init_weights_strict});
  console::info("starting from the weights in " + options.init_weights.string());
  const auto tell = [](const char* what, std::vector<std::string> names) {
    constexpr std::size_t kShown = 8;
    if (names.size() > kShown) {
      names[kShown - 1] = fmt::format("and {} more", names.size() - kShown + 1);
      names.resize(kShown);
    }
    if (!names.empty()) console::warn(fmt::format("{}: {}", what, join(names, ", ")));
  };
  tell("not in the file, so left as initialised", report.missing);
  tell("of another shape in the file, so left as initialised", report.misshapen);
  tell("not in the model, so not loaded", report.unexpected);
}

}  // namespace

NamedTensors save_hook_state(Context& context) {
  context.enter("on_save_checkpoint");
  NamedTensors all;
  for (const auto& [prefix, hooks] : hooks_by_prefix(context)) {
    State state;
    hooks->on_save_checkpoint(state);
    add_with_prefix(all, prefix, state.tensors());
  }
  return all;
}

Snapshot copy_model_and_hook_state(Context& context, NamedTensors model) {
  Snapshot copy{.model = std::move(model), .state = save_hook_state(context)};
  if (context.group.rank() != 0) return {};
  for (NamedTensors* const tensors : {&copy.model, &copy.state}) {
    for (auto& [name, tensor] : *tensors) {
      if (tensor.defined()) tensor = tensor.detach().clone();
    }
  }
  return copy;
}

void load_model_and_hook_state(Context& context, const Snapshot& snapshot) {
  const auto wanted = shapes_of(*context.module);
  if (const WeightMatch match = match_weights(wanted, to_host(snapshot.model)); !match.exact()) {
    throw UsageError(
        fmt::format("{} is of another model:\n{}", snapshot.directory.string(), match.describe()),
        "build the model as it was built then");
  }
  assign_state(*context.module, snapshot.model);
  context.enter("on_load_checkpoint");
  for (const auto& [prefix, hooks] : hooks_by_prefix(context)) {
    NamedTensors own = with_prefix(snapshot.state, prefix);
    if (!own.empty()) hooks->on_load_checkpoint(State(std::move(own)));
  }
}

NamedTensors save_modes(const Module& module) {
  std::vector<std::string> frozen;
  for (const auto& entry : module.named_parameters()) {
    if (!entry.value().requires_grad()) frozen.push_back(entry.key());
  }
  std::vector<std::string> evaluating;
  for (const auto& entry : module.named_modules("", /*include_self=*/false)) {
    if (!entry.value()->is_training()) evaluating.push_back(entry.key());
  }
  State state;
  state.set("modes/frozen", join(frozen, "\n"));
  state.set("modes/eval", join(evaluating, "\n"));
  return state.tensors();
}

void load_modes(Module& module, const NamedTensors& state) {
  const auto names = [&](const char* key) {
    const auto lines = split(State(with_prefix(state, "modes/")).text(key), '\n');
    return std::set(lines.begin(), lines.end());
  };
  const auto frozen = names("frozen");
  for (const auto& entry : module.named_parameters()) {
    entry.value().set_requires_grad(!frozen.contains(entry.key()));
  }
  const auto evaluating = names("eval");
  for (const auto& entry : module.named_modules("", /*include_self=*/false)) {  // Parents first.
    entry.value()->train(!evaluating.contains(entry.key()));
  }
}

NamedTensors save_epoch_state(Context& context, const std::optional<StreamPlace>& place) {
  Group& group = context.group;
  State state;
  state.set("metrics/steps", context.merged(context.recorder.steps).encode());
  state.set("metrics/epoch", context.merged(context.recorder.epoch.metrics).encode());
  NamedTensors all = state.tensors();
  add_with_prefix(all, "collected/", context.recorder.epoch.rows.gather(group));
  if (!place) return all;

  State mine;
  mine.set("samples", place->samples);
  if (place->position) mine.set("position", *place->position);
  const auto ranks = all_gather_tensors(group, "saving a checkpoint", mine.tensors());
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    add_with_prefix(all, fmt::format("stream/{}/", rank), ranks[rank]);
  }
  return all;
}

void load_epoch_state(Context& context, const NamedTensors& state) {
  Recorder& recorder = context.recorder;
  recorder.read_pending();
  recorder.steps.clear();
  recorder.epoch = {};
  if (context.group.rank() != 0) return;
  const State metrics(with_prefix(state, "metrics/"));
  recorder.steps = MetricTable::decode(metrics.text("steps"));
  recorder.epoch.metrics = MetricTable::decode(metrics.text("epoch"));
  recorder.epoch.rows.add_all(with_prefix(state, "collected/"));
}

StreamPlace saved_stream_place(const NamedTensors& state, int rank) {
  const State mine(with_prefix(state, fmt::format("stream/{}/", rank)));
  if (!mine.contains("samples")) return {};
  return {mine.integer("samples"),
          mine.contains("position") ? std::optional(mine.text("position")) : std::nullopt};
}

void start_from_rank_0(Context& context) {
  Group& group = context.group;
  context.enter("start-up");
  if (context.calls_finished == 0 && !context.options.init_weights.empty() && group.rank() == 0) {
    load_init_weights(context);
  }
  if (group.size() == 1) return;
  group.link().barrier("sharing the weights");
  const c10::NoGradGuard no_grad;
  for (const auto& [name, tensor] : state_of(*context.module)) {
    const at::Tensor dense = tensor.detach().contiguous();
    group.broadcast("sharing the weights", dense, 0);
    if (!tensor.is_contiguous() && group.rank() != 0) tensor.copy_(dense);
  }
}

void check_same_on_all_ranks(Context& context, const std::string& what, const std::string& mine) {
  JobLink& link = context.group.link();
  constexpr const char* kName = "comparing the ranks' models and data";
  std::map<std::string, std::vector<int>> ranks_with;
  int rank = 0;
  for (const std::string& theirs : link.gather(kName, mine)) ranks_with[theirs].push_back(rank++);
  if (ranks_with.size() > 1) {
    std::string lines;
    for (const auto& [text, ranks] : ranks_with) {
      lines += fmt::format("\n  {}: {}", describe_ranks(ranks), text);
    }
    throw UsageError(fmt::format("the ranks differ in {}:{}", what, lines),
                     "give every rank the same whole model and data, made after the Trainer, which "
                     "seeds them alike; the Trainer deals out the samples");
  }
  link.barrier(kName);
}

std::string describe_sources(const Sources& data) {
  std::vector<std::string> parts;
  for (const auto& source : data.all()) {
    const auto* const dataset = dynamic_cast<const Dataset*>(source.get());
    const std::string content = dataset == nullptr ? "" : dataset->fingerprint();
    parts.push_back((dataset == nullptr ? "a stream" : count_of(dataset->size(), "sample")) +
                    (content.empty() ? "" : " (content " + content + ")"));
  }
  return parts.empty() ? "none" : join(parts, " and ");
}

}  // namespace lockstep
