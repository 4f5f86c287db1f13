#include "jobs/sweep/request.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/direction.h"
#include "base/hash.h"
#include "base/os/child.h"
#include "base/secrets.h"
#include "base/text.h"
#include "jobs/array.h"
#include "jobs/plan/job_flags.h"
#include "jobs/plan/plan.h"
#include "jobs/shell.h"
#include "jobs/sweep/configs.h"
#include "jobs/sweep/search/switches.h"
#include "options/list_flag.h"
#include "options/parser.h"
#include "options/values.h"
#include "run/files/csv.h"

namespace lockstep::sweep {
namespace {

using options::canonical_name;

constexpr const char* kDescription =
    "Runs a program once for each set of values, adding --NAME VALUE and --run-dir to its\n"
    "arguments, and ranks the trials. The same command again goes on with an unfinished sweep.\n"
    "With only --sweep-dir and --mode, ranks a stored sweep again.";

/// The sweep's own flags, as typed.
struct Choices {
  std::vector<std::string> params{};
  std::vector<std::string> switches{};
  std::string metric{};
  std::string mode = "auto";
  std::string search = "grid";
  std::optional<int> trials{};
  std::int64_t seed = 0;
  bool halving = false;
  Halving rungs{};
  Path sweep_dir{};
};

void add_sweep_flags(Flags& flags, Choices& chosen, Request& request) {
  const auto add = [&](const char* name, auto& variable, const char* help) {
    return flags.add(name, variable, help).group("Search");
  };
  options::add_list_flag(flags, "param", chosen.params,
                         "NAME=A,B,C or NAME=LOW..HIGH[:log][:POINTS]; once for each parameter")
      .group("Search");
  options::add_list_flag(flags, "switch", chosen.switches,
                         "A flag that takes no value: trials run without it and with it")
      .group("Search");
  add("metric", chosen.metric, "What trials are ranked by");
  add("mode", chosen.mode, "Which way is better; auto goes by the metric's name")
      .choices({"auto", "min", "max"});
  add("search", chosen.search, "How values are combined").choices({"grid", "random"});
  add("trials", chosen.trials, "The most to run. Unset: all").at_least(1).at_most(kMaxTrials);
  add("seed", chosen.seed, "Of the search, and not of the trials").at_least(0);
  add("halving", chosen.halving, "Stop poor trials early");
  add("halving-first", chosen.rungs.first_rung,
      "Reports of the metric before a trial is first judged")
      .at_least(1);
  add("halving-factor", chosen.rungs.factor,
      "One in this many goes on, for this many times as long")
      .at_least(2);
  add("sweep-dir", chosen.sweep_dir, "Where the sweep is kept. Unset: under sweeps/");
  add("at-once", request.at_once,
      "Trials that may run together. Unset: as many as fit, or 4 on Azure")
      .at_least(1);
  add("wait", request.wait, "On Slurm, stay and show the table; elsewhere a sweep always does");
  add("dry-run", request.dry_run, "Print what would be run or sent, and do nothing");
}

/// How a shell finds this program.
std::string lockstep_word(const Environment& env) {
  const bool in_path = find_program("lockstep", env).has_value();
  return in_path ? "lockstep" : jobs::lockstep_program(env).string();
}

/// A duration gets its unit, since --time takes a bare number for minutes.
std::string typed_value(const options::Assignment& assignment) {
  const auto* const seconds = std::get_if<double>(&assignment.value);
  return assignment.flag->kind == options::Flag::Kind::kDuration && seconds != nullptr
             ? fmt::format("{}s", std::llround(*seconds))
             : options::spell(assignment.value);
}

/// The flags of `lockstep submit` among `levels`, as a command line would give them.
std::vector<std::string> job_arguments(const std::vector<options::Level>& levels,
                                       const std::set<std::string>& job_flags) {
  std::vector<std::string> words;
  for (const options::Level& level : levels) {
    for (const auto& [name, assignment] : level) {
      const std::string text = typed_value(assignment);
      const bool is_idle =
          name == "command" || name == "job-name" || (name == "on" && text == "local");
      if (!job_flags.contains(name) || is_idle) continue;
      std::vector<std::string> items = split(text + '\0', '\0');
      items.resize(items.size() - (assignment.flag->repeats ? 2 : 1));
      for (const std::string& item : items) words.push_back(fmt::format("--{}={}", name, item));
    }
  }
  return words;
}

/// A --param of the same name gives the switch its values and its place.
void add_switch(std::vector<Parameter>& space, const std::string& name) {
  const Parameter both_ways = list_parameter(name, {"false", "true"}, "--switch");
  auto found = std::ranges::find_if(space, [&](const Parameter& other) {
    return canonical_name(other.name) == canonical_name(name);
  });
  if (found == space.end()) found = space.insert(found, both_ways);
  if (!found->is_boolean()) {
    throw UsageError(fmt::format("--switch {} has values other than true and false", found->name),
                     "give it either as a --switch or as a --param");
  }
  found->form = FlagForm::kSwitch;
}

std::vector<Parameter> gather_parameters(std::vector<Parameter> space, const Choices& chosen) {
  std::set<std::string> given;
  for (const Parameter& parameter : space) {
    if (given.insert(canonical_name(parameter.name)).second) continue;
    throw UsageError(fmt::format("the program tunes --{} twice", parameter.name), "keep one");
  }
  given.clear();
  for (const std::string& text : chosen.params) {
    Parameter parameter = parse_parameter(text, "--param");
    const std::string name = canonical_name(parameter.name);
    if (!given.insert(name).second) {
      throw UsageError(fmt::format("--param {} is given twice", parameter.name),
                       fmt::format("list its values in one place: {}=A,B", parameter.name));
    }
    const auto same = [&](const Parameter& other) { return canonical_name(other.name) == name; };
    if (const auto declared = std::ranges::find_if(space, same); declared != space.end()) {
      parameter.name = declared->name;
      *declared = std::move(parameter);
    } else {
      space.push_back(std::move(parameter));
    }
  }
  for (const std::string& name : chosen.switches) add_switch(space, name);
  if (space.empty()) {
    throw UsageError("the sweep has nothing to vary",
                     "add a parameter, as in --param learning-rate=0.001,0.01");
  }
  return space;
}

std::vector<Values> choose_trials(const std::vector<Parameter>& space, const Choices& chosen) {
  std::optional<std::size_t> count;
  if (chosen.trials) count = static_cast<std::size_t>(*chosen.trials);
  if (chosen.search == "random") return random_search(space, count, chosen.seed);
  std::vector<Values> trials = grid_search(space, count);
  // Halving stops a trial only for earlier ones, so a grid that steadily improves would all run.
  for (std::size_t left = trials.size(); chosen.halving && left > 1; --left) {
    const auto bits = derive_seed({chosen.seed, static_cast<std::int64_t>(left)});
    std::swap(trials[left - 1], trials[bits % left]);
  }
  return trials;
}

void check_command(const Plan& plan) {
  if (plan.command.empty()) {
    throw UsageError("no program was given", "end the command with -- PROGRAM [ARGUMENTS]");
  }
  std::vector<std::string> stored{plan.metric, plan.working_directory.string()};
  stored.insert(stored.end(), plan.command.begin(), plan.command.end());
  for (const Parameter& parameter : plan.parameters) {
    const std::string flag = "--" + parameter.name;
    for (const std::string& value : parameter.values) stored.insert(stored.end(), {flag, value});
    if (parameter.form == FlagForm::kSwitch && std::ranges::count(plan.command, flag) > 0) {
      throw UsageError(
          fmt::format("the program is given {}, so no trial would run without it", flag),
          "leave it out after the --");
    }
  }
  for (std::size_t i = 0; i < stored.size(); ++i) {
    if (csv::readable(stored[i]) == stored[i]) continue;
    throw UsageError(
        options::in_quotes(csv::readable(redact_command_line(stored)[i])) + " is not UTF-8 text",
        "rename it, or pass it in a file");
  }
  for (const std::string& word : plan.command) {
    if (word.starts_with("--") && canonical_name(word.substr(0, word.find('='))) == "run-dir") {
      throw UsageError("the program is given --run-dir, which the sweep chooses for each trial",
                       "leave it out, and name the sweep's directory with --sweep-dir");
    }
    if (word.starts_with("--") &&
        canonical_name(word.substr(0, word.find('='))) == "model-output" &&
        join(plan.command, " ").find("${{outputs.") == std::string::npos) {
      throw UsageError("the program is given --model-output, which all trials would share",
                       "leave it out: each trial's run directory has its model");
    }
  }
}

void check_choices(const Choices& chosen, const Flags& flags, const Job& job) {
  if (trim(chosen.metric).empty()) {
    throw UsageError("--metric is empty", "name a metric that the program logs, such as val_loss");
  }
  if (!chosen.halving && (flags.given("halving-first") || flags.given("halving-factor"))) {
    throw UsageError("the rungs of halving are set, but halving is off", "add --halving");
  }
  if (chosen.halving && job.on == "azureml") {
    throw UsageError("--halving reads the trials' files as they run, and Azure ML's are remote",
                     "leave it out, or run the sweep locally or on Slurm");
  }
}

/// The same for the same command, so that it resumes, and for one that only adds values.
Path default_directory(const Plan& plan) {
  std::vector<std::string> identity = plan.command;
  identity.push_back(plan.metric);
  for (const Parameter& parameter : plan.parameters) identity.push_back(parameter.name);
  return Path("sweeps") / fmt::format("{}-{:.8}", Path(plan.name).filename().string(),
                                      sha256_hex(jobs::shell_line(identity)));
}

/// Under "auto", a stored sweep keeps a direction that was given, or that the name does not tell.
void choose_direction(Plan& plan, const std::string& mode) {
  if (mode == "auto" && is_sweep_directory(plan.root)) {
    const Plan stored = read_plan(plan.root);
    if (stored.metric == plan.metric &&
        (stored.mode_given || !name_says_higher_is_better(plan.metric).has_value())) {
      plan.maximize = stored.maximize;
      plan.mode_given = stored.mode_given;
      return;
    }
  }
  plan.maximize = higher_is_better(plan.metric, mode, "--mode");
  plan.mode_given = mode != "auto";
}

Plan plan_to_rank_again(const Choices& chosen, const Flags& flags) {
  Plan plan = read_plan(chosen.sweep_dir);
  require_secrets(plan);
  if (flags.given("metric") && trim(chosen.metric) != plan.metric) {
    throw UsageError(
        fmt::format("this sweep has recorded {}, and not {}", plan.metric, chosen.metric),
        "leave out --metric");
  }
  plan.maximize = higher_is_better(plan.metric, chosen.mode, "--mode");
  plan.mode_given = chosen.mode != "auto";
  return plan;
}

/// Empty if the command runs as it is.
std::vector<std::string> launcher_for(const Plan& plan, std::vector<std::string> job_words,
                                      const Environment& env) {
  const auto any_placeholder = [](const std::vector<std::string>& words) {
    return join(words, " ").find("${{outputs.") != std::string::npos;
  };
  if (job_words.empty() && !any_placeholder(plan.command) &&
      std::ranges::none_of(plan.parameters, any_placeholder, &Parameter::values)) {
    return {};
  }
  job_words.insert(job_words.begin(), {lockstep_word(env), "submit"});
  job_words.emplace_back("--");
  return job_words;
}

Plan make_plan(const Choices& chosen, const Job& job, const Declared& declared) {
  Plan plan{.metric = std::string(trim(chosen.metric)),
            .parameters = gather_parameters(declared.parameters, chosen),
            .search = chosen.search,
            .seed = chosen.seed,
            .halving = chosen.halving ? std::optional(chosen.rungs) : std::nullopt,
            .command = job.command,
            .on = job.on,
            .working_directory = std::filesystem::current_path()};
  find_switches(plan.parameters, plan.command, program_directory(job));
  check_command(plan);
  plan.configs = find_configs(plan, job);
  std::vector<std::string> inputs = redact_command_line(job.inputs);
  std::ranges::sort(inputs);
  plan.inputs = csv::readable(join(inputs, " "));
  plan.trials = choose_trials(plan.parameters, chosen);
  plan.name = job.job_name.empty() ? jobs::default_job_name(job.command) : job.job_name;
  plan.root = absolute(chosen.sweep_dir.empty() ? default_directory(plan) : chosen.sweep_dir);
  if (!plan.root.has_filename()) plan.root = plan.root.parent_path();
  choose_direction(plan, chosen.mode);
  return plan;
}

}  // namespace

std::optional<Request> parse_request(const std::vector<std::string>& arguments,
                                     const Declared& declared, Environment env) {
  Request request{.env = std::move(env)};
  Choices chosen{.metric = declared.metric, .mode = declared.mode};
  Flags flags(kDescription);
  options::FlagSet& set = options::FlagSet::of(flags);
  add_sweep_flags(flags, chosen, request);
  const std::size_t own_flags = set.flags.size();
  jobs::add_job_flags(flags, request.job);
  std::set<std::string> job_flags;
  for (std::size_t i = own_flags; i < set.flags.size(); ++i) job_flags.insert(set.flags[i].name);

  const std::string usage =
      declared.program.empty()
          ? "lockstep sweep --param NAME=VALUES... [FLAGS] -- PROGRAM [ARGUMENTS]"
          : Path(declared.program).filename().string() + " sweep [FLAGS] [-- ITS OWN FLAGS]";
  if (options::answer_questions(arguments, usage, set.description, set.flags) ==
      ParseOutcome::kAnswered) {
    return std::nullopt;
  }
  const auto dashes = std::ranges::find(arguments, "--");
  const auto levels = options::read_levels({arguments.begin(), dashes}, set.flags, nullptr);
  for (const options::Level& level : levels) options::apply_level(level, set);
  std::vector<std::string>& command = request.job.command;
  if (arguments.end() - dashes > 1) command.assign(dashes + 1, arguments.end());
  if (!declared.program.empty()) command.insert(command.begin(), declared.program);
  if (!command.empty() && command[0] == "lockstep" && request.job.on != "azureml") {
    command[0] = lockstep_word(request.env);
  }

  request.rank_only = command.empty() && chosen.params.empty() && chosen.switches.empty() &&
                      flags.given("mode") && !chosen.sweep_dir.empty();
  if (request.rank_only) {
    request.plan = plan_to_rank_again(chosen, flags);
    return request;
  }
  check_choices(chosen, flags, request.job);
  request.plan = make_plan(chosen, request.job, declared);
  request.plan.launcher = launcher_for(request.plan, job_arguments(levels, job_flags), request.env);
  return request;
}

}  // namespace lockstep::sweep
