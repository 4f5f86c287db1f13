#include "options/settings.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/secrets.h"
#include "base/text.h"
#include "options/old_spellings.h"
#include "options/parser.h"
#include "options/trainer_flags.h"
#include "options/values.h"

namespace lockstep {
namespace {

using options::all_flags;
using options::Flag;
using options::FlagList;
using options::FlagSet;
using options::Level;

std::string to_json(const Flag::Value& value) {
  const auto* text = std::get_if<std::string>(&value);
  if (text != nullptr) {
    return nlohmann::json(*text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  }
  const std::string spelled = options::spell(value);
  return value.index() != 0 && nlohmann::json::accept(spelled) ? spelled : "null";
}

/// A value that the program set gets the checks and spellings of one that the user typed.
Flag::Value reread(const Flag& flag) {
  std::string field = flag.name;
  std::ranges::replace(field, '-', '_');
  return flag.read(options::spell(flag.get()), "the option " + field);
}

const options::Assignment* find_value(const Level& level, const std::string& name) {
  const auto found = level.find(name);
  return found == level.end() || found->second.unsets() ? nullptr : &found->second;
}

/// Either batch size replaces the other one from a weaker level.
void choose_batch_size(const Level& level, TrainerOptions& options, FlagSet& set) {
  const auto* per_rank = find_value(level, "batch-size");
  const auto* global = find_value(level, "global-batch-size");
  if (per_rank != nullptr && global != nullptr) {
    throw UsageError(
        fmt::format("{} {} and {} {} were both given", per_rank->source,
                    options::spell(per_rank->value), global->source, options::spell(global->value)),
        "keep one: the global batch is batch size x ranks x accumulated batches");
  }
  if (per_rank != nullptr) {
    options.global_batch_size.reset();
    set.given["global-batch-size"] = false;
  }
  if (global != nullptr) {
    options.batch_size.reset();
    set.given["batch-size"] = false;
  }
}

/// A user who gives one limit does not expect the program's other one to end the run first.
void lift_default_limit(TrainerOptions& options, const FlagSet& set) {
  const bool epochs = set.given.at("max-epochs");
  const bool steps = set.given.at("max-steps");
  if (steps && !epochs && options.max_steps != -1) options.max_epochs.reset();
  if (epochs && !steps) options.max_steps.reset();
}

void check_ranks(const TrainerOptions& options) {
  const auto refuse_if = [](bool fault, const std::string& cause, const char* remedy) {
    if (fault) throw UsageError(cause, remedy);
  };
  const auto ids = std::ssize(split(options.device_ids, ','));
  const bool on_cpus = options.accelerator == "cpu" || options.strategy == "ddp_cpu";
  refuse_if(ids > 0 && options.devices.value_or(ids) != ids,
            fmt::format("--devices is {}, but --device-ids lists {}", options.devices.value_or(0),
                        count_of(ids, "GPU")),
            "keep one");
  refuse_if(options.accelerator == "cpu" && ids > 0,
            "a list of devices names GPUs, but --accelerator is cpu", "give --devices a count");
  refuse_if(on_cpus && options.backend == "nccl",
            "--backend nccl needs GPUs, and this run is on CPUs",
            "use --backend auto, gloo or mpi");
  refuse_if(options.strategy == "dp" && options.num_nodes > 1,
            "--strategy dp is for one node, but --num-nodes is " +
                std::to_string(options.num_nodes.value_or(1)),
            "use ddp2, which does the same on each node, or ddp");
  refuse_if(options.deterministic && options.benchmark == true,
            "--benchmark chooses kernels by their timing, so --deterministic could not hold",
            "leave one of them out");
  const char* const by_layout = options.sync_batchnorm                   ? "--sync-batchnorm"
                                : options.gradient_compression != "none" ? "--gradient-compression"
                                                                         : nullptr;
  refuse_if(options.deterministic && by_layout != nullptr,
            fmt::format("--deterministic cannot be used with {}, whose result depends on the ranks",
                        by_layout == nullptr ? "" : by_layout),
            "leave one out");
}

void check_combinations(const TrainerOptions& options) {
  check_ranks(options);
  if (options.batch_size && options.global_batch_size) {
    throw UsageError(fmt::format("batch_size {} and global_batch_size {} are both set",
                                 *options.batch_size, *options.global_batch_size),
                     "keep one: the global batch is batch size x ranks x accumulated batches");
  }
  if (options.deterministic && options.batch_size) {
    throw UsageError(
        fmt::format("--deterministic cannot use --batch-size {}, which is for each rank, since "
                    "the result would depend on the number of ranks",
                    *options.batch_size),
        "give --global-batch-size instead");
  }
  if (options.global_batch_size && *options.global_batch_size < options.accumulate_grad_batches) {
    throw UsageError(
        fmt::format("--global-batch-size {} is too small for --accumulate-grad-batches {}",
                    *options.global_batch_size, options.accumulate_grad_batches),
        "the global batch is all the samples of an optimizer step: raise it, or accumulate less");
  }
  const auto* fraction = std::get_if<double>(&options.val_check_interval);
  if (options.check_val_every_n_epoch == 0 && fraction != nullptr) {
    throw UsageError(fmt::format("--check-val-every-n-epoch 0 counts batches across epochs, but "
                                 "--val-check-interval is the fraction {}",
                                 options::spell(*fraction)),
                     "give --val-check-interval a number of batches, or turn validation off with "
                     "--limit-val-batches 0");
  }
}

/// A run's hparams.json can be a config file, but its secrets are masked.
void check_not_masked(const Flag& flag) {
  const Flag::Value value = flag.get();
  const auto* text = std::get_if<std::string>(&value);
  if (text == nullptr || text->find("***") == std::string::npos) return;
  std::string any_secret = *text;
  any_secret.replace(text->find("***"), 3, "user:Secret1");
  if (redact(flag.name, any_secret) != *text) return;
  throw UsageError(fmt::format("--{} is {}, in which a secret is masked", flag.name, *text),
                   "give the real value on the command line, which beats a config file");
}

}  // namespace

std::string redact_json(const std::string& name, const std::string& json) {
  const auto value = nlohmann::json::parse(json, nullptr, false);
  if (!value.is_string() && !value.is_number()) return json;
  const std::string plain = value.is_string() ? value.get<std::string>() : json;
  const std::string masked = redact(name, plain);
  return masked == plain ? json : to_json(masked);
}

Settings record_settings(const TrainerOptions& options, const Flags* flags) {
  TrainerOptions copy = options;
  Settings settings;
  for (const Flag& flag : all_flags(copy, flags)) {
    settings[flag.name] = {.json = redact_json(flag.name, to_json(flag.get())),
                           .shapes_training = flag.shapes_training,
                           .from_program = flag.from_program};
  }
  return settings;
}

void check_options(const TrainerOptions& options) {
  TrainerOptions copy = options;
  for (const Flag& flag : options::trainer_flags(copy)) {
    const Flag::Value usual = reread(flag);
    if (usual == flag.get() || flag.kind == Flag::Kind::kPath) continue;
    throw UsageError(
        fmt::format("the program sets {} to {}, a spelling that only the flag takes", flag.name,
                    options::in_quotes(options::spell(flag.get()))),
        usual == Flag::Value{} ? "leave it unset" : "set it to " + options::spell(usual));
  }
  check_combinations(options);
}

ParseOutcome parse_command_line(const std::string& program,
                                const std::vector<std::string>& arguments, TrainerOptions& options,
                                Flags& flags) {
  FlagSet& set = FlagSet::of(flags);
  const FlagList all = all_flags(options, &flags);
  const ParseOutcome outcome =
      options::answer_questions(arguments, program + " [FLAGS]", set.description, all);
  if (outcome == ParseOutcome::kAnswered) return outcome;

  for (const Flag& flag : all) set.given[flag.name] = false;
  const FlagList readable = options::with_old_spellings(all);
  for (const Level& as_typed : options::read_levels(arguments, readable, nullptr)) {
    const Level level = options::modernise(as_typed, all, set.old_spellings);
    options::apply_level(level, set);
    choose_batch_size(level, options, set);
  }
  lift_default_limit(options, set);
  for (const Flag& flag : all) {
    if (!flag.from_program) flag.set(reread(flag));
    if (set.given.at(flag.name)) check_not_masked(flag);
  }
  check_combinations(options);
  return outcome;
}

}  // namespace lockstep
