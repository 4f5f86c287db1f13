#include <ATen/Parallel.h>
#include <ATen/ops/_fused_adam.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/_fused_sgd.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>
#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <span>

#include "engine/comm/group.h"
#include "engine/comm/vector_kernels.h"
#include "engine/optim/copy_to_host.h"
#include "engine/optim/optimizer.h"
#include "engine/optim/scheduler.h"

namespace lockstep {
namespace {

struct GroupSettings {
  double lr;
  double weight_decay;
};

/// Runs of neighbouring elements, in any buckets, that one kernel call can update.
struct Runs {
  std::size_t group;
  GroupSettings settings;
  std::int64_t step;  ///< From 1.
  std::vector<at::Tensor> values{};
  std::vector<at::Tensor> gradients{};
  std::array<std::vector<at::Tensor>, 2> moments{};
};

/// ATen's Adam reads its step from the device. Views of a table cost no launch.
class StepNumbers {
 public:
  at::Tensor of(std::int64_t step, at::Device device) {
    const std::int64_t first = step / kPageSize * kPageSize;
    if (pages_.size() > kMostPages) pages_.clear();
    at::Tensor& page = pages_[first];
    if (!page.defined()) {
      page = at::arange(first, first + kPageSize, at::TensorOptions(at::kFloat).device(device));
    }
    return page[step - first];
  }

 private:
  static constexpr std::int64_t kPageSize = 1024;
  static constexpr std::size_t kMostPages = 64;
  std::map<std::int64_t, at::Tensor> pages_;
};

struct UpdateContext {
  bool on_one_thread;  ///< On every rank, since all must choose a kernel that rounds alike.
  StepNumbers steps{};
};

void require(bool holds, const char* name, double value, const char* rule) {
  if (holds && std::isfinite(value)) return;
  throw UsageError(fmt::format("the optimizer's {} is {}", name, value),
                   fmt::format("give a value {}", rule));
}

void check(const SGD& sgd) {
  require(sgd.momentum >= 0, "momentum", sgd.momentum, "of 0 or more");
  if (!sgd.nesterov) return;
  require(sgd.momentum > 0, "momentum", sgd.momentum, "above 0, as Nesterov's method needs");
  require(sgd.dampening == 0, "dampening", sgd.dampening, "of 0, as Nesterov's method needs");
}
void check(const auto& adam) {
  require(adam.beta1 >= 0 && adam.beta1 < 1, "beta1", adam.beta1, "from 0 to below 1");
  require(adam.beta2 >= 0 && adam.beta2 < 1, "beta2", adam.beta2, "from 0 to below 1");
  require(adam.eps >= 0, "eps", adam.eps, "of 0 or more");
}

std::vector<std::string> moment_names(const SGD& sgd) {
  if (sgd.momentum == 0) return {};
  return {"momentum_buffer"};
}
std::vector<std::string> moment_names(const auto& /*adam*/) { return {"exp_avg", "exp_avg_sq"}; }

double& momentum_of(SGD& sgd) { return sgd.momentum; }
double& momentum_of(auto& adam) { return adam.beta1; }

std::string settings_text(const SGD& sgd) {
  return fmt::format("SGD momentum={} dampening={} nesterov={}", sgd.momentum, sgd.dampening,
                     sgd.nesterov);
}
template <typename AdamLike>
std::string settings_text(const AdamLike& adam) {
  return fmt::format("{} betas={},{} eps={}", std::same_as<AdamLike, Adam> ? "Adam" : "AdamW",
                     adam.beta1, adam.beta2, adam.eps);
}

void update(const SGD& sgd, const Runs& run, UpdateContext& /*context*/) {
  at::_fused_sgd_(run.values, run.gradients, run.moments[0], run.settings.weight_decay,
                  sgd.momentum, run.settings.lr, sgd.dampening, sgd.nesterov, /*maximize=*/false,
                  run.step == 1 && !run.moments[0].empty());
}
/// With one division an element rather than ATen's two, and the widest vectors.
template <typename AdamLike>
void update_on_one_thread(const AdamLike& adam, const Runs& run, std::size_t i) {
  constexpr bool kDecoupled = std::same_as<AdamLike, AdamW>;
  const auto [lr, decay] = run.settings;
  const auto real = [](double value) { return static_cast<float>(value); };
  kernels::adam({.shrink = real(kDecoupled ? 1 - lr * decay : 1),
                 .decay = real(kDecoupled ? 0 : decay),
                 .mean_rate = real(1 - adam.beta1),
                 .beta2 = real(adam.beta2),
                 .square_rate = real(1 - adam.beta2),
                 .step_size = real(lr / (1 - std::pow(adam.beta1, run.step))),
                 .root_scale = real(1 / std::sqrt(1 - std::pow(adam.beta2, run.step))),
                 .eps = real(adam.eps)},
                run.values[i].data_ptr<float>(), run.gradients[i].data_ptr<float>(),
                run.moments[0][i].data_ptr<float>(), run.moments[1][i].data_ptr<float>(),
                run.values[i].numel());
}

template <typename AdamLike>
void update(const AdamLike& adam, const Runs& run, UpdateContext& context) {
  const at::Tensor& first = run.values[0];
  if (first.is_cpu() && first.scalar_type() == at::kFloat && context.on_one_thread) {
    for (std::size_t i = 0; i < run.values.size(); ++i) update_on_one_thread(adam, run, i);
    return;
  }
  const auto kernel = [](const auto&... arguments) {
    if constexpr (std::same_as<AdamLike, Adam>) {
      at::_fused_adam_(arguments...);
    } else {
      at::_fused_adamw_(arguments...);
    }
  };
  kernel(run.values, run.gradients, run.moments[0], run.moments[1], at::TensorList(),
         std::vector(run.values.size(), context.steps.of(run.step, first.device())),
         run.settings.lr, adam.beta1, adam.beta2, run.settings.weight_decay, adam.eps,
         /*amsgrad=*/false,
         /*maximize=*/false);
}

/// Collective.
bool all_have_one_thread(Group& ranks) {
  const char* const mine = at::get_num_threads() == 1 ? "" : "several";
  return ranks.link().first_nonempty("configure_optimizers", mine).empty();
}

/// Each parameter's group; `groups.size()` for those in none.
std::vector<std::size_t> assign_groups(const std::vector<ParameterGroup>& groups,
                                       const std::vector<FlatParameter>& parameters) {
  std::map<const void*, std::size_t> index_of;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    for (const at::Tensor& handle : parameters[i].handles)
      index_of[handle.unsafeGetTensorImpl()] = i;
  }
  std::vector<std::size_t> group_of(parameters.size(), groups.size());
  for (std::size_t group = 0; group < groups.size(); ++group) {
    for (const at::Tensor& tensor : groups[group].parameters) {
      if (!tensor.defined() || !tensor.requires_grad() || tensor.numel() == 0) continue;
      const auto found = index_of.find(tensor.unsafeGetTensorImpl());
      if (found == index_of.end()) {
        throw UsageError(
            fmt::format("parameter group {} holds a tensor that is not the module's", group),
            "register it with register_parameter or register_module");
      }
      if (std::exchange(group_of[found->second], group) >= group) continue;
      throw UsageError(fmt::format("{} is in two parameter groups", parameters[found->second].name),
                       "list it in one of them");
    }
  }
  return group_of;
}

template <typename Algorithm>
class FusedOptimizer final : public Optimizer {
 public:
  FusedOptimizer(const Algorithm& algorithm, const std::vector<ParameterGroup>& groups,
                 const FlatParameters& flat, Group& ranks)
      : algorithm_(algorithm),
        flat_(flat),
        ranks_(ranks),
        context_{all_have_one_thread(ranks)},
        names_(moment_names(algorithm)),
        group_of_(assign_groups(groups, flat.parameters())),
        steps_(flat.parameters().size()) {
    check(algorithm);
    for (const ParameterGroup& group : groups) {
      groups_.push_back(
          {group.lr.value_or(algorithm.lr), group.weight_decay.value_or(algorithm.weight_decay)});
    }
    if (std::ranges::count(group_of_, groups.size()) > 0) {
      groups_.push_back({algorithm.lr, algorithm.weight_decay});
    }
    for (const auto& [lr, weight_decay] : groups_) {
      require(lr >= 0, "learning rate", lr, "of 0 or more");
      require(weight_decay >= 0, "weight decay", weight_decay, "of 0 or more");
    }
    for (const Bucket& bucket : flat.buckets()) {
      auto& moments = moments_.emplace_back(names_.size());
      for (at::Tensor& moment : moments) {
        moment = at::zeros({bucket.owned.size()}, bucket.values.options());
      }
    }
  }

  void step() override {
    const c10::NoGradGuard no_grad;
    const auto& parameters = flat_.parameters();
    std::vector<Runs> calls;
    for (std::size_t first = 0, end = 0; first < parameters.size(); first = end) {
      end = first + 1;
      if (!flat_.is_to_be_updated(first)) continue;
      while (end < parameters.size() && joins(first, end)) ++steps_[end++];
      ++steps_[first];
      add_owned(calls, first, {parameters[first].range.begin, parameters[end - 1].range.end});
    }
    Algorithm now = algorithm_;
    if (momentum_) momentum_of(now) = *momentum_;
    for (const Runs& runs : calls) update(now, runs, context_);
  }

  void set_rate_factor(double factor) override { factor_ = factor; }
  void set_momentum(double momentum) override { momentum_ = momentum; }

  [[nodiscard]] std::vector<double> learning_rates() const override {
    std::vector<double> rates;
    rates.reserve(groups_.size());
    for (const GroupSettings& group : groups_) rates.push_back(group.lr * factor_);
    return rates;
  }

  [[nodiscard]] std::string describe() const override {
    std::string text = settings_text(algorithm_);
    for (const auto& [lr, weight_decay] : groups_) {
      text += fmt::format(" (lr={} weight_decay={})", lr, weight_decay);
    }
    return text;
  }

  [[nodiscard]] State save() const override {
    State state;
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      state.set(flat_.parameters()[i].name + "/step", steps_[i]);
    }
    for_each_moment([&](const Bucket& bucket, const at::Tensor& owned, const std::string& suffix) {
      const at::Tensor whole = room_for_whole(bucket, owned);
      if (is_sharded()) ranks_.all_gather("saving a checkpoint", whole, owned);
      if (is_sharded() && ranks_.rank() != 0) return;
      for (const FlatParameter& parameter : parameters_in(bucket)) {
        const at::Tensor view = parameter.view_in(whole);
        state.set(parameter.name + suffix, is_sharded() ? copy_to_host(view) : view);
      }
    });
    return state;
  }

  void load(const State& state) override {
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      const std::string key = flat_.parameters()[i].name + "/step";
      steps_[i] = state.contains(key) ? state.integer(key) : 0;  // Or it was frozen until now.
    }
    for_each_moment([&](const Bucket& bucket, const at::Tensor& owned, const std::string& suffix) {
      const at::Tensor whole = room_for_whole(bucket, owned);
      for (const FlatParameter& parameter : parameters_in(bucket)) {
        if (is_sharded() && ranks_.rank() != 0) break;
        if (!state.contains(parameter.name + "/step")) continue;
        parameter.view_in(whole).copy_(state.tensor(parameter.name + suffix));
      }
      if (!is_sharded()) return;
      ranks_.broadcast("reading a checkpoint", whole, 0);
      owned.copy_(whole.narrow(0, bucket.owned.begin, bucket.owned.size()));
    });
  }

 private:
  [[nodiscard]] bool is_sharded() const { return flat_.layout().owners > 1; }

  [[nodiscard]] at::Tensor room_for_whole(const Bucket& bucket, const at::Tensor& owned) const {
    return is_sharded() ? at::zeros({bucket.values.numel()}, owned.options()) : owned;
  }

  [[nodiscard]] std::span<const FlatParameter> parameters_in(const Bucket& bucket) const {
    return std::span(flat_.parameters()).subspan(bucket.parameters.begin, bucket.parameters.size());
  }

  template <typename Visit>
  void for_each_moment(const Visit& visit) const {
    for (std::size_t index = 0; index < moments_.size(); ++index) {
      for (std::size_t m = 0; m < names_.size(); ++m) {
        visit(flat_.buckets()[index], moments_[index][m], "/" + names_[m]);
      }
    }
  }

  [[nodiscard]] bool joins(std::size_t first, std::size_t next) const {
    return flat_.is_to_be_updated(next) && group_of_[next] == group_of_[first] &&
           steps_[next] == steps_[first] &&
           flat_.parameters()[next].bucket == flat_.parameters()[first].bucket;
  }

  void add_owned(std::vector<Runs>& calls, std::size_t first, Range range) {
    const std::size_t index = flat_.parameters()[first].bucket;
    const Bucket& bucket = flat_.buckets()[index];
    const std::int64_t begin = std::max(range.begin, bucket.owned.begin);
    const std::int64_t count = std::min(range.end, bucket.owned.end) - begin;
    if (count <= 0) return;
    const GroupSettings& group = groups_[group_of_[first]];
    const auto part = [&](const at::Tensor& owned) {  // A view takes a microsecond.
      return count == owned.numel() ? owned : owned.narrow(0, begin - bucket.owned.begin, count);
    };
    // Only the latest few are tried, since parameters that are seldom used may all differ in step.
    const auto latest = std::span(calls).last(std::min(calls.size(), 2 * groups_.size()));
    const auto found = std::ranges::find_if(latest, [&](const Runs& runs) {
      return runs.group == group_of_[first] && runs.step == steps_[first] &&
             runs.values[0].dtype() == bucket.values.dtype();
    });
    Runs& runs =
        found != latest.end()
            ? *found
            : calls.emplace_back(
                  Runs{group_of_[first], {group.lr * factor_, group.weight_decay}, steps_[first]});
    runs.values.push_back(part(bucket.owned_values));
    runs.gradients.push_back(part(bucket.owned_gradients));
    for (std::size_t m = 0; m < names_.size(); ++m)
      runs.moments.at(m).push_back(part(moments_[index][m]));
  }

  Algorithm algorithm_;
  const FlatParameters& flat_;
  Group& ranks_;
  UpdateContext context_;
  std::vector<std::string> names_;
  std::vector<GroupSettings> groups_;
  std::vector<std::size_t> group_of_;
  std::vector<std::int64_t> steps_;
  std::vector<std::vector<at::Tensor>> moments_;  // By bucket.
  double factor_ = 1;
  std::optional<double> momentum_;
};

}  // namespace

std::unique_ptr<Optimizer> make_fused_optimizer(const Optimization& optimization,
                                                const FlatParameters& parameters, Group& group) {
  const auto make = [&]<typename Algorithm>(const Algorithm& algorithm) {
    return std::make_unique<FusedOptimizer<Algorithm>>(algorithm, optimization.groups, parameters,
                                                       group);
  };
  if (const auto* given = std::get_if<SGD>(&optimization.optimizer)) {
    SGD sgd = *given;
    if (const auto* cycle = momentum_cycle_in(optimization.schedules))
      sgd.momentum = cycle->max_momentum;  // With 0, it would have no buffers.
    return make(sgd);
  }
  if (const auto* adam = std::get_if<Adam>(&optimization.optimizer)) return make(*adam);
  return make(std::get<AdamW>(optimization.optimizer));
}

}  // namespace lockstep
