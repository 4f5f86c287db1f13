#include "jobs/sweep/results/parent_run.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/console.h"
#include "base/text.h"
#include "jobs/sweep/results/leaderboard.h"
#include "run/mlflow/client.h"
#include "run/mlflow/limits.h"

namespace lockstep::sweep {
namespace {

using Json = nlohmann::json;

constexpr std::chrono::seconds kLongestRetry{15};

/// Exists from the run's start until its end has reached the server.
Path open_marker(const Plan& plan) { return plan.root / ".mlflow-open"; }

std::optional<mlflow::Client> connect(const Environment& env) {
  std::optional<mlflow::Server> server = mlflow::server_from(env);
  if (!server) return std::nullopt;
  server->patience = std::min(server->patience, kLongestRetry);
  return mlflow::Client(std::move(*server));
}

std::string find_or_create(mlflow::Client& client, const Plan& plan, const Environment& env) {
  const mlflow::Target target = mlflow::target_from(env);
  std::string known = plan.mlflow_uri == client.server().uri ? plan.mlflow_run_id : target.run_id;
  if (!known.empty() && client.get_run(known)) {
    client.set_status(known, "RUNNING");
    return known;
  }
  const std::string name = mlflow::cut_to(plan.root.filename().string(), mlflow::kLongestRunName);
  return client.create_run(client.experiment_id(target), name, mlflow::now_ms()).id;
}

/// Tags and not params, which could not change when the sweep is extended.
void log_best(mlflow::Client& client, const Plan& plan, const std::vector<Trial>& trials) {
  const Trial& best = trials.front();
  const mlflow::Limits& limits = mlflow::kAzureLimits;  // The tighter ones.
  const auto key = [&](const std::string& name) {
    return mlflow::legal_key("best." + name, limits.tag_key, mlflow::Alphabet::kAscii);
  };
  const Values values = plan.shown_values(best.number);
  Json tags = Json::array({{{"key", "best_trial"}, {"value", std::to_string(best.number)}}});
  for (std::size_t i = 0; i < plan.parameters.size() && tags.size() < mlflow::kMostPairsInBatch;
       ++i) {
    tags.push_back({{"key", key(plan.parameters[i].name)},
                    {"value", mlflow::cut_to(values[i], limits.tag_value)}});
  }
  client.log_batch(plan.mlflow_run_id, "tags", tags);
  if (!best.result) return;
  client.log_batch(plan.mlflow_run_id, "metrics",
                   Json::array({{{"key", key(plan.metric)},
                                 {"value", best.result->value},
                                 {"timestamp", mlflow::now_ms()},
                                 {"step", std::ranges::count_if(trials, &Trial::done)}}}));
}

void warn_of(const std::exception& error, std::string_view consequence) {
  console::warn(fmt::format("MLflow: {}; {}", split(error.what(), '\n').front(), consequence));
}

}  // namespace

void begin_parent_run(Plan& plan, Job& job, Environment env) {
  if (job.on == "azureml") return;  // There every job is given a run of its own.
  for (const std::string& setting : job.env) {
    const auto equals = setting.find('=');
    if (equals != std::string::npos) env[setting.substr(0, equals)] = setting.substr(equals + 1);
  }
  if (env.contains("MLFLOW_RUN_ID"))
    job.env.emplace_back("MLFLOW_RUN_ID=");  // Or all would join it.
  try {
    std::optional<mlflow::Client> client = connect(env);
    if (!client) return;
    if (plan.mlflow_uri != client->server().uri) plan.mlflow_run_id.clear();
    plan.mlflow_run_id = find_or_create(*client, plan, env);
    plan.mlflow_uri = client->server().uri;
  } catch (const std::runtime_error& error) {
    if (plan.mlflow_run_id.empty()) return warn_of(error, "the sweep goes on without a parent run");
  }
  job.env.push_back("MLFLOW_PARENT_RUN_ID=" + plan.mlflow_run_id);
  reopen_parent_run(plan);
}

void reopen_parent_run(const Plan& plan) {
  if (!plan.mlflow_run_id.empty()) replace_file(open_marker(plan), "");
}

void finish_parent_run(const Plan& plan, const std::vector<Trial>& trials, bool active,
                       const Environment& env) {
  const bool complete = std::ranges::all_of(trials, &Trial::ended);
  if ((active && !complete) || plan.mlflow_run_id.empty() || !exists(open_marker(plan))) return;
  try {
    // Credentials go only to the server that the environment names, and never to one from a file.
    std::optional<mlflow::Client> client = connect(env);
    if (!client || client->server().uri != plan.mlflow_uri) return;
    const Trial* const best = best_of(trials);
    if (best != nullptr) log_best(*client, plan, trials);
    const char* const status = !complete ? "KILLED" : best != nullptr ? "FINISHED" : "FAILED";
    client->set_status(plan.mlflow_run_id, status, mlflow::now_ms());
    remove(open_marker(plan));
    if (const auto run = client->get_run(plan.mlflow_run_id)) {
      client->upload(*run, plan.root / "leaderboard.csv");
    }
  } catch (const std::runtime_error& error) {
    warn_of(error, "the sweep's own run there is not up to date");
  }
}

}  // namespace lockstep::sweep
