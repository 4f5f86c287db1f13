#include "jobs/sweep/plan.h"

#include <fmt/format.h>
#include <lockstep/error.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/secrets.h"
#include "base/text.h"
#include "jobs/shell.h"
#include "run/files/json_file.h"

namespace lockstep::sweep {
namespace {

using Json = nlohmann::json;

constexpr int kFormatVersion = 1;
constexpr const char* kFileName = "sweep.json";
/// The same as sweep.json, with nothing masked. Only a sweep that has secrets has one.
constexpr const char* kPrivateFileName = ".sweep-private.json";

Json describe(const Parameter& parameter) {
  Json json{{"name", parameter.name}};
  if (const auto& range = parameter.range) {
    json["range"] = {
        {"low", range->low}, {"high", range->high}, {"whole", range->whole}, {"log", range->log}};
  } else {
    json["values"] = parameter.values;
  }
  if (parameter.form != FlagForm::kValue) {
    json["form"] = parameter.form == FlagForm::kSwitch ? "switch" : "negatable";
  }
  return json;
}

Parameter read_parameter(const Json& json) {
  Parameter parameter{.name = json.at("name")};
  if (json.contains("range")) {
    const Json& range = json["range"];
    parameter.range = {range.at("low"), range.at("high"), range.at("whole"), range.at("log")};
  } else {
    json.at("values").get_to(parameter.values);
  }
  if (json.contains("form")) {
    parameter.form = json["form"] == "switch" ? FlagForm::kSwitch : FlagForm::kNegatable;
  }
  return parameter;
}

void read_fields(const Json& json, Plan& plan) {
  json.at("name").get_to(plan.name);
  json.at("metric").get_to(plan.metric);
  plan.maximize = json.at("mode") == "max";
  plan.mode_given = json.value("mode_given", false);
  plan.masked = json.value("masked", false);
  plan.configs = json.value("configs", ConfigDigests());
  if (json.contains("inputs")) plan.inputs = json.at("inputs").get<std::string>();
  for (const Json& entry : json.at("parameters")) plan.parameters.push_back(read_parameter(entry));
  json.at("search").get_to(plan.search);
  json.at("seed").get_to(plan.seed);
  if (const Json& halving = json.at("halving"); !halving.is_null()) {
    plan.halving = {halving.at("first_rung"), halving.at("factor")};
  }
  json.at("trials").get_to(plan.trials);
  json.at("command").get_to(plan.command);
  json.at("on").get_to(plan.on);
  plan.working_directory = json.at("working_directory").get<std::string>();
  json.at("launcher").get_to(plan.launcher);
  for (std::string& word : plan.launcher) {
    // Earlier sweeps stored their seconds as --time=600.0, which `lockstep submit` refuses.
    if (word.starts_with("--time=") && word.ends_with(".0")) word.replace(word.size() - 2, 2, "s");
  }
  if (json.contains("mlflow")) {
    json["mlflow"].at("uri").get_to(plan.mlflow_uri);
    json["mlflow"].at("run_id").get_to(plan.mlflow_run_id);
  }
}

bool is_whole(const Plan& plan) {
  const auto fits = [&](const Values& values) { return values.size() == plan.parameters.size(); };
  return !plan.metric.empty() && plan.trials.size() <= kMaxTrials &&
         std::ranges::all_of(plan.trials, fits) &&
         (!plan.halving || (plan.halving->first_rung >= 1 && plan.halving->factor >= 2));
}

std::string parameter_names(const Plan& plan) {
  std::vector<std::string> names;
  for (const Parameter& parameter : plan.parameters) names.push_back(parameter.name);
  return join(names, ", ");
}

std::string switch_names(const Plan& plan) {
  std::vector<std::string> names;
  for (const Parameter& parameter : plan.parameters) {
    if (parameter.form != FlagForm::kValue) names.push_back(parameter.name);
  }
  return names.empty() ? "none" : join(names, ", ");
}

std::string halving_text(const Plan& plan) {
  if (!plan.halving) return "off";
  return fmt::format("from report {} by {}", plan.halving->first_rung, plan.halving->factor);
}

Json describe(const Plan& plan) {
  Json json{{"name", plan.name},
            {"metric", plan.metric},
            {"mode", plan.maximize ? "max" : "min"},
            {"search", plan.search},
            {"seed", plan.seed},
            {"halving", nullptr},
            {"on", plan.on},
            {"working_directory", plan.working_directory.string()}};
  json["mode_given"] = plan.mode_given;
  json["configs"] = plan.configs;
  if (plan.inputs) json["inputs"] = *plan.inputs;
  json["trials"] = plan.trials;
  json["command"] = plan.command;
  json["launcher"] = plan.launcher;
  for (const Parameter& entry : plan.parameters) json["parameters"].push_back(describe(entry));
  if (plan.halving) {
    json["halving"] = {{"first_rung", plan.halving->first_rung}, {"factor", plan.halving->factor}};
  }
  if (!plan.mlflow_run_id.empty()) {
    json["mlflow"] = {{"uri", plan.mlflow_uri}, {"run_id", plan.mlflow_run_id}};
  }
  return json;
}

Plan without_secrets(Plan plan) {
  for (std::size_t i = 0; i < plan.trials.size(); ++i) plan.trials[i] = plan.shown_values(i);
  for (Parameter& parameter : plan.parameters) {
    for (std::string& value : parameter.values) value = redact(parameter.name, value);
  }
  plan.command = redact_command_line(plan.command);
  plan.launcher = redact_command_line(plan.launcher);
  return plan;
}

Plan read_plan_file(const Path& file) {
  Plan plan{.root = absolute(file).parent_path()};
  read_json_file(file, kFormatVersion, [&](const Json& json) { read_fields(json, plan); });
  if (!is_whole(plan)) {
    throw UsageError(file.string() + " is damaged: its fields do not agree",
                     "restore it, or use another --sweep-dir");
  }
  return plan;
}

}  // namespace

Path Plan::run_dir(std::size_t trial) const { return root / fmt::format("trial-{:04}", trial); }

std::vector<std::string> Plan::arguments(std::size_t trial) const {
  std::vector<std::string> words;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const std::vector<std::string> own = parameters[i].arguments(trials.at(trial)[i]);
    words.insert(words.end(), own.begin(), own.end());
  }
  return words;
}

Values Plan::shown_values(std::size_t trial) const {
  Values values = trials.at(trial);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = redact(parameters[i].name, values[i]);
  return values;
}

std::vector<std::string> Plan::all_words(std::size_t trial) const {
  std::vector<std::string> words = launcher;
  words.insert(words.end(), command.begin(), command.end());
  for (std::string& word : arguments(trial)) words.push_back(std::move(word));
  return words;
}

bool Plan::has_secrets(std::size_t trial) const {
  const std::vector<std::string> words = all_words(trial);
  return masked || redact_command_line(words) != words;
}

std::vector<std::string> Plan::command_for(std::size_t trial, std::vector<std::string> program,
                                           const Path& run_dir) const {
  for (std::string& word : arguments(trial)) program.push_back(std::move(word));
  add_trainer_flag(program, "--run-dir", run_dir.string());
  return program;
}

void add_trainer_flag(std::vector<std::string>& command, const std::string& flag,
                      const std::string& value) {
  const auto launch = std::ranges::search(command, std::vector<std::string>{"-m", "lockstep"});
  command.insert(launch.end(), {flag, value});
}

bool is_sweep_directory(const Path& directory) {
  std::error_code unreadable;
  return exists(directory / kFileName, unreadable);
}

Plan read_plan(const Path& directory) {
  if (!is_sweep_directory(directory)) {
    throw UsageError(fmt::format("{} has no {}", directory.string(), kFileName),
                     "name the directory that was given as --sweep-dir");
  }
  Plan plan = read_plan_file(directory / kFileName);
  const Path private_file = directory / kPrivateFileName;
  if (!plan.masked || ::access(private_file.c_str(), R_OK) != 0) return plan;
  return read_plan_file(private_file);
}

void write_plan(const Plan& plan) {
  Json whole = describe(plan);
  Json shown = describe(without_secrets(plan));
  const bool has_secrets = shown != whole;
  if (has_secrets) {
    whole["format_version"] = kFormatVersion;
    replace_file(plan.root / kPrivateFileName, json_line(whole) + '\n', Access::kOwner);
    shown["masked"] = true;
  }
  write_json_file(plan.root / kFileName, kFormatVersion, std::move(shown));
  if (!has_secrets) remove(plan.root / kPrivateFileName);
}

void require_secrets(const Plan& plan) {
  if (!plan.masked) return;
  throw UsageError(
      fmt::format("this sweep's secrets are in {}, which is missing or cannot be read",
                  (plan.root / kPrivateFileName).string()),
      "run the command as the user who started the sweep, or give another --sweep-dir");
}

Plan continue_plan(const Plan& stored, Plan asked, bool has_results) {
  const auto refuse = [&](const std::string& difference) {
    return UsageError(fmt::format("{} holds another sweep: {}", stored.root.string(), difference),
                      "repeat that sweep's command to go on with it, or give another --sweep-dir");
  };
  const auto require_same = [&](const char* what, const std::string& was, const std::string& is) {
    if (was != is) throw refuse(fmt::format("its {}\n    {}\n  and not\n    {}", what, was, is));
  };
  const auto shown = [](const std::vector<std::string>& words) {
    return jobs::shell_line(redact_command_line(words));
  };
  require_secrets(stored);
  require_same("parameters are", parameter_names(stored), parameter_names(asked));
  if (has_results) {
    require_same("command is", shown(stored.command), shown(asked.command));
    if (stored.command != asked.command) throw refuse("a secret in its command was different");
    require_same("flags without a value are", switch_names(stored), switch_names(asked));
    if (stored.inputs) require_same("inputs are", *stored.inputs, asked.inputs.value_or(""));
    require_same("metric is", stored.metric, asked.metric);
    require_same("halving is", halving_text(stored), halving_text(asked));
  }

  std::set<Values> unplaced(asked.trials.begin(), asked.trials.end());
  std::vector<Values> trials = stored.trials;
  for (std::size_t trial = 0; trial < trials.size(); ++trial) {
    if (unplaced.erase(trials[trial]) > 0) continue;
    throw refuse(fmt::format("its trial {} ({}) is not among those asked for now", trial,
                             shown(stored.arguments(trial))));
  }
  for (Values& values : asked.trials) {
    if (unplaced.contains(values)) trials.push_back(std::move(values));
  }
  asked.trials = std::move(trials);
  asked.mlflow_uri = stored.mlflow_uri;
  asked.mlflow_run_id = stored.mlflow_run_id;
  return asked;
}

}  // namespace lockstep::sweep
