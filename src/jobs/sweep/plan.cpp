#include "jobs/sweep/plan.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/text.h"
#include "jobs/shell.h"
#include "run/files/json_file.h"

namespace lockstep::sweep {
namespace {

using Json = nlohmann::json;

constexpr int kFormatVersion = 1;
constexpr const char* kFileName = "sweep.json";

Json describe(const Parameter& parameter) {
  Json json{{"name", parameter.name}};
  if (const auto& range = parameter.range) {
    json["range"] = {
        {"low", range->low}, {"high", range->high}, {"whole", range->whole}, {"log", range->log}};
  } else {
    json["values"] = parameter.values;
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
  return parameter;
}

void read_fields(const Json& json, Plan& plan) {
  json.at("name").get_to(plan.name);
  json.at("metric").get_to(plan.metric);
  plan.maximize = json.at("mode") == "max";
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

std::string halving_text(const Plan& plan) {
  if (!plan.halving) return "off";
  return fmt::format("from report {} by {}", plan.halving->first_rung, plan.halving->factor);
}

}  // namespace

Path Plan::run_dir(std::size_t trial) const { return root / fmt::format("trial-{:04}", trial); }

std::vector<std::string> Plan::arguments(std::size_t trial) const {
  std::vector<std::string> words;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    words.insert(words.end(), {"--" + parameters[i].name, trials.at(trial)[i]});
  }
  return words;
}

std::vector<std::string> Plan::command_for(std::size_t trial, std::vector<std::string> program,
                                           const Path& run_dir) const {
  for (std::string& word : arguments(trial)) program.push_back(std::move(word));
  program.insert(program.end(), {"--run-dir", run_dir.string()});
  return program;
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
  Plan plan{.root = absolute(directory)};
  read_json_file(directory / kFileName, kFormatVersion,
                 [&](const Json& json) { read_fields(json, plan); });
  if (!is_whole(plan)) {
    throw UsageError((directory / kFileName).string() + " is damaged: its fields do not agree",
                     "restore it, or use another --sweep-dir");
  }
  return plan;
}

void write_plan(const Plan& plan) {
  Json json{{"name", plan.name},
            {"metric", plan.metric},
            {"mode", plan.maximize ? "max" : "min"},
            {"search", plan.search},
            {"seed", plan.seed},
            {"halving", nullptr},
            {"on", plan.on},
            {"working_directory", plan.working_directory.string()}};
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
  write_json_file(plan.root / kFileName, kFormatVersion, std::move(json));
}

Plan continue_plan(const Plan& stored, Plan asked, bool has_results) {
  const auto refuse = [&](const std::string& difference) {
    return UsageError(fmt::format("{} holds another sweep: {}", stored.root.string(), difference),
                      "repeat that sweep's command to go on with it, or give another --sweep-dir");
  };
  const auto require_same = [&](const char* what, const std::string& was, const std::string& is) {
    if (was != is) throw refuse(fmt::format("its {}\n    {}\n  and not\n    {}", what, was, is));
  };
  require_same("parameters are", parameter_names(stored), parameter_names(asked));
  if (has_results) {
    require_same("command is", jobs::shell_line(stored.command), jobs::shell_line(asked.command));
    require_same("metric is", stored.metric, asked.metric);
    require_same("mode is", stored.maximize ? "max" : "min", asked.maximize ? "max" : "min");
    require_same("halving is", halving_text(stored), halving_text(asked));
  }

  std::set<Values> unplaced(asked.trials.begin(), asked.trials.end());
  std::vector<Values> trials = stored.trials;
  for (std::size_t trial = 0; trial < trials.size(); ++trial) {
    if (unplaced.erase(trials[trial]) > 0) continue;
    throw refuse(fmt::format("its trial {} ({}) is not among those asked for now", trial,
                             jobs::shell_line(stored.arguments(trial))));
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
