#include "cluster/torchrun/run_plan.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <array>
#include <climits>

#include "base/text.h"
#include "cluster/rendezvous/job_credentials.h"
#include "cluster/supervisor/signals.h"

namespace lockstep {
namespace {

using Value = RunFlags::Value;

constexpr int kStdout = 1;
constexpr int kStderr = 2;

void refuse_what_cannot_be_honoured(const RunFlags& flags) {
  struct Limit {
    const char* flag;
    std::string_view harmless_value;
    const char* remedy;
  };
  static constexpr auto kLimits = std::to_array<Limit>({
      {"start-method", "spawn", "leave it out: each rank is a new process"},
      {"event-log-handler", "null", "leave it out"},
      {"logs-specs", "default", "use --log-dir, --redirects and --tee"},
      {"numa-binding", "", "start each rank through a script that calls numactl"},
      {"virtual-local-rank", "", "start each rank through a script that sets CUDA_VISIBLE_DEVICES"},
      {"duplicate-stdout-filters", "", "use --tee, and search the files"},
      {"duplicate-stderr-filters", "", "use --tee, and search the files"},
  });
  for (const Limit& limit : kLimits) {
    const Value* const value = flags.find(limit.flag);
    if (value != nullptr && value->text != limit.harmless_value) {
      value->refuse("lockstep run does not support this", limit.remedy);
    }
  }
}

int count_ranks(const RunFlags& flags, const Hardware& hardware) {
  const Value* const value = flags.find("nproc-per-node");
  if (value == nullptr) return 1;
  const std::string word = to_lower(trim(value->text));
  if (word == "cpu" || (word == "auto" && hardware.gpus == 0)) return hardware.cpus;
  if (word == "gpu" || word == "auto") {
    if (hardware.gpus == 0) value->refuse("no NVIDIA GPU is visible", "give a number of ranks");
    return hardware.gpus;
  }
  if (!parse_int(word)) value->refuse("not a number of ranks", "give a number, gpu, cpu or auto");
  return value->whole_number(1, kMaxRanksPerNode);
}

// "3" for all ranks, or "0:1,2:3" by local rank.
std::vector<int> read_streams(const Value* value, int ranks) {
  std::vector<int> streams(static_cast<std::size_t>(ranks));
  if (value == nullptr) return streams;
  if (value->text.find(':') == std::string::npos) {
    streams.assign(streams.size(), value->whole_number(0, 3));
    return streams;
  }
  for (const std::string& item : split(value->text, ',')) {
    const auto pair = split(item, ':');
    if (pair.size() != 2)
      value->refuse("not a list of RANK:STREAMS", "write, for example, 0:1,1:3");
    const auto rank = static_cast<std::size_t>(value->part(pair[0]).whole_number(0, ranks - 1));
    streams[rank] = value->part(pair[1]).whole_number(0, 3);
  }
  return streams;
}

std::vector<RunPlan::RankOutput> plan_output(const RunFlags& flags, int ranks) {
  const std::vector<int> redirected = read_streams(flags.find("redirects"), ranks);
  const std::vector<int> teed = read_streams(flags.find("tee"), ranks);
  std::vector<bool> shown(redirected.size(), true);
  if (const Value* filter = flags.find("local-ranks-filter"); filter && !filter->text.empty()) {
    shown.assign(shown.size(), false);
    for (const std::string& item : split(filter->text, ',')) {
      shown[static_cast<std::size_t>(filter->part(item).whole_number(0, ranks - 1))] = true;
    }
  }
  std::vector<RunPlan::RankOutput> outputs(shown.size());
  for (std::size_t rank = 0; rank < outputs.size(); ++rank) {
    outputs[rank] = {.to_file = redirected[rank] | teed[rank],
                     .hidden = shown[rank] ? redirected[rank] & ~teed[rank] : kStdout | kStderr};
  }
  return outputs;
}

RankPolicy plan_policy(const RunFlags& flags, const Environment& env) {
  RankPolicy policy{.failure_grace = std::chrono::seconds(15)};
  const std::string name = "TORCH_ELASTIC_SHUTDOWN_TIMEOUT";
  if (const Value* const timeout = flags.find("shutdown-timeout")) {
    policy.stop_grace = policy.failure_grace = timeout->seconds();
  } else if (const std::string text = variable(env, name); !text.empty()) {
    policy.stop_grace = policy.failure_grace = Value{text, name + "=" + text}.seconds();
  }
  if (const Value* const signals = flags.find("signals-to-handle")) {
    for (const std::string& signal : split(signals->text, ',')) {
      const int number = signal_number(signal);
      if (number != SIGUSR1 && number != SIGUSR2) policy.stop_signals.push_back(number);
    }
  }
  for (const char* const always_met : {"monitor-interval", "exit-barrier-timeout"}) {
    if (const Value* const value = flags.find(always_met)) (void)value->seconds();
  }
  return policy;
}

Path find_python(const Environment& env) {
  if (const std::string chosen = variable(env, "PYTHON_EXEC"); !chosen.empty()) {
    if (const auto python = find_program(chosen, env)) return *python;
    throw UsageError("PYTHON_EXEC=" + chosen + " is not a program", "correct it, or unset it");
  }
  for (const char* const name : {"python3", "python"}) {
    if (const auto python = find_program(name, env)) return *python;
  }
  throw UsageError("neither python3 nor python is in PATH",
                   "activate your Python environment, or set PYTHON_EXEC");
}

Command plan_command(const RunFlags& flags, const Environment& env) {
  if (flags.program.empty()) {
    throw UsageError("no program to run",
                     "write, for example: lockstep run --nproc-per-node 2 train.py");
  }
  const std::string& name = flags.program.front();
  const bool module = flags.has("module");
  if (module && (flags.has("no-python") || flags.has("run-path"))) {
    throw UsageError("--module contradicts --no-python and --run-path", "give only one of them");
  }
  std::error_code ignored;
  const bool exists = std::filesystem::exists(name, ignored);
  const std::string place = std::filesystem::current_path(ignored).string();

  if (module || flags.has("run-path") ||
      (to_lower(name).ends_with(".py") && !flags.has("no-python"))) {
    if (!module && !exists) {
      throw UsageError(fmt::format("there is no script {} (from {})", name, place),
                       "check its path");
    }
    const Path python = find_python(env);
    std::vector<std::string> arguments{python.string(), "-u"};
    if (module) arguments.emplace_back("-m");
    arguments.insert(arguments.end(), flags.program.begin(), flags.program.end());
    return {python, arguments, env};
  }
  auto program = find_program(name, env);
  if (!program && !name.starts_with('/')) program = find_program("./" + name, env);
  if (program) return {*program, flags.program, env};
  if (exists) {
    throw UsageError(name + " is not an executable file",
                     "make it one with chmod +x; or, if it is Python, add --run-path");
  }
  throw UsageError(fmt::format("there is no program {} in PATH or in {}", name, place),
                   "check its path; for a Python module, add -m");
}

std::string expand(std::string text, const Environment& macros) {
  for (const auto& [name, value] : macros) {
    const std::string macro = "${" + name + "}";
    for (auto at = text.find(macro); at != text.npos; at = text.find(macro, at + value.size())) {
      text.replace(at, macro.size(), value);
    }
  }
  return text;
}

Environment node_variables(const RunPlan& plan, const NodePlace& place, int attempt) {
  Environment env{{"WORLD_SIZE", std::to_string(place.world_size)},
                  {"LOCAL_WORLD_SIZE", std::to_string(plan.ranks.size())},
                  {"GROUP_RANK", std::to_string(place.node_rank)},
                  {"GROUP_WORLD_SIZE", std::to_string(place.nodes.value_or(plan.meeting.nodes))},
                  {"ROLE_NAME", plan.role},
                  {"ROLE_WORLD_SIZE", std::to_string(place.world_size)},
                  {"MASTER_ADDR", place.master_address},
                  {"MASTER_PORT", std::to_string(place.master_port)},
                  {"TORCHELASTIC_RUN_ID", place.run_id},
                  {"TORCHELASTIC_RESTART_COUNT", std::to_string(attempt)},
                  {"TORCHELASTIC_MAX_RESTARTS", std::to_string(plan.max_restarts)},
                  {"TORCHELASTIC_USE_AGENT_STORE", "False"}};
  std::vector<std::string> signals;
  for (int signal = 1; signal < NSIG; ++signal) {
    if (std::ranges::count(plan.policy.stop_signals, signal) != 0) {
      signals.push_back(signal_name(signal));
    }
  }
  env["TORCHELASTIC_SIGNALS_TO_HANDLE"] = join(signals, ",");
  env.insert(plan.command.environment.begin(), plan.command.environment.end());
  // Defaults, which the user's own values override.
  if (env[kJobTokenVariable].empty()) env[kJobTokenVariable] = place.job_token;
  env.try_emplace("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
  if (plan.ranks.size() > 1) env.try_emplace("OMP_NUM_THREADS", "1");
  if (place.nodes.value_or(plan.meeting.nodes) == 1 && place.master_address == "127.0.0.1") {
    env.try_emplace("GLOO_SOCKET_IFNAME", "lo");
  }
  return env;
}

}  // namespace

RunPlan plan_run(const RunFlags& flags, const Environment& env, const std::optional<Topology>& srun,
                 const Hardware& hardware) {
  refuse_what_cannot_be_honoured(flags);
  RunPlan plan{.meeting = plan_meeting(flags, srun),
               .ranks = plan_output(flags, count_ranks(flags, hardware)),
               .policy = plan_policy(flags, env)};
  if (const Value* const value = flags.find("log-dir")) plan.log_directory = value->text;
  if (const Value* const value = flags.find("role")) plan.role = value->text;
  const Value* const prefix = flags.find("log-line-prefix-template");
  if (prefix != nullptr && !prefix->text.empty()) {
    plan.line_prefix = prefix->text;
  } else if (auto text = variable(env, "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE"); !text.empty()) {
    plan.line_prefix = std::move(text);
  }
  if (const Value* const value = flags.find("max-restarts")) {
    plan.max_restarts = value->whole_number(0, INT_MAX);
  }
  plan.command = plan_command(flags, env);
  return plan;
}

std::vector<RankCommand> rank_commands(const RunPlan& plan, const NodePlace& place, int attempt,
                                       const Path& logs) {
  std::vector<RankCommand> commands;
  const Environment shared = node_variables(plan, place, attempt);
  for (const RunPlan::RankOutput& output : plan.ranks) {
    const std::string local_rank = std::to_string(commands.size());
    const int rank = place.first_rank + static_cast<int>(commands.size());
    Command command{plan.command.program, plan.command.arguments, shared};
    for (std::string& argument : command.arguments)
      argument = expand(argument, {{"local_rank", local_rank}});
    Environment& env = command.environment;
    env["RANK"] = env["ROLE_RANK"] = std::to_string(rank);
    env["LOCAL_RANK"] = local_rank;
    env["TORCHELASTIC_ERROR_FILE"] = logs.empty() ? Path() : logs / local_rank / "error.json";

    const auto route = [&](int stream, const char* file) {
      return StreamRoute{.shown = (output.hidden & stream) == 0,
                         .file = (output.to_file & stream) != 0 ? logs / local_rank / file : ""};
    };
    std::string prefix = expand(plan.line_prefix, {{"rank", env["RANK"]},
                                                   {"local_rank", local_rank},
                                                   {"role_name", plan.role},
                                                   {"hostname", host_name()}});
    commands.push_back({rank, std::move(command), route(kStdout, "stdout.log"),
                        route(kStderr, "stderr.log"), std::move(prefix)});
  }
  return commands;
}

}  // namespace lockstep
