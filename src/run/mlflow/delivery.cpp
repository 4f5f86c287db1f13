#include "run/mlflow/delivery.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <exception>
#include <tuple>

#include "base/console.h"
#include "base/hash.h"
#include "base/secrets.h"
#include "base/text.h"
#include "run/files/summary.h"
#include "run/io/file_io.h"

namespace lockstep::mlflow {
namespace {

constexpr const char* kCreationTag = "lockstep.id";
constexpr const char* kChangedPrefix = "lockstep.changed.";
constexpr std::chrono::minutes kTokenRenewal{5};

/// The logger is given no secrets, but an earlier release, which knew fewer, may have spooled some.
std::vector<Item> items_of(const PairList& pairs) {
  std::vector<Item> items;
  for (const auto& [name, text] : pairs) {
    const bool is_command = name == "lockstep.command_line";
    items.push_back(
        {name, is_command ? join(redact_command_line(split(text, ' ')), " ") : redact(name, text)});
  }
  return items;
}

void add_points(std::vector<Item>& points, const Measured& measured) {
  for (const auto& [name, value] : measured.metrics) {
    points.push_back({name, "", value, measured.time, measured.step});
  }
}

Entry entry_of(Kind kind, const Item& item) {
  if (kind == Kind::kMetric) return Measured{item.time, item.step, {{item.name, item.value}}};
  Began began;
  (kind == Kind::kParam ? began.params : began.tags).emplace_back(item.name, item.text);
  return began;
}

/// By Kind. An item is held back twice if its piece is sent twice, and comes once here.
std::array<std::vector<Item>, 3> held_items(const Spool& spool) {
  std::vector<Item> points;
  Pairs params;
  Pairs tags;
  for (const Entry& entry : spool.held_back()) {
    if (const auto* measured = std::get_if<Measured>(&entry)) add_points(points, *measured);
    if (const auto* began = std::get_if<Began>(&entry)) {
      params.insert(began->params.begin(), began->params.end());
      for (const auto& [name, text] : began->tags) tags[name] = text;
    }
  }
  const auto identity = [](const Item& item) { return std::tie(item.name, item.time, item.step); };
  std::ranges::sort(points, {}, identity);
  points.erase(std::ranges::unique(points, {}, identity).begin(), points.end());
  return {points, items_of({params.begin(), params.end()}), items_of({tags.begin(), tags.end()})};
}

/// A run stays in the workspace that it was logged to.
Server in_workspace(Server server, const SpoolState& state) {
  if (!state.workspace.empty()) server.workspace = state.workspace;
  return server;
}

/// A run directory may have come from anywhere, and must not have other files sent, by a name or a
/// link.
bool is_plain_name(const std::string& name) { return Path(name).filename() == name; }

}  // namespace

Delivery::Delivery(Spool spool, Server server, Warn warn, Cancelled cancelled)
    : spool_(std::move(spool)),
      state_(spool_.load_state()),
      client_(in_workspace(std::move(server), state_), std::move(cancelled)),
      warn_(std::move(warn)),
      batches_(client_, state_.keys, warn_) {}

std::string Delivery::where() const {
  if (!run_) return {};
  if (client_.server().is_azure) return run_->id;
  const Server& server = client_.server();
  return fmt::format(
      "{}/#/experiments/{}/runs/{}{}", server.base, http::escape(run_->experiment_id),
      http::escape(run_->id),
      server.workspace.empty() ? "" : "?workspace=" + http::escape(server.workspace));
}

void Delivery::catch_up() {
  const bool was_connected = std::exchange(is_connected_, false);  // Any failure has it look again.
  renew_token_if_due();
  if (!was_connected) connect();
  for (bool is_last = false; !is_last;) {
    // A piece is one request of metrics, so that a failure has none of them sent twice.
    const Spool::Piece piece = spool_.read(state_.sent_bytes, batches_.limits().metrics_in_batch);
    if (piece.end == state_.sent_bytes) break;
    renew_token_if_due();
    send(piece);
    state_.sent_bytes = piece.end;
    spool_.save_state(state_);
    is_last = piece.is_last;
  }
  if (retries_held_back_) retry_held_back();
  retries_held_back_ = false;
  is_connected_ = true;
}

void Delivery::send_items(Kind kind, std::vector<Item> items) {
  batches_.send(run_->id, kind, std::move(items),
                [&](const Item& item) { spool_.hold_back(entry_of(kind, item)); });
}

void Delivery::retry_held_back() {
  std::array<std::vector<Item>, 3> items = held_items(spool_);
  if (std::ranges::all_of(items, [](const auto& some) { return some.empty(); })) return;
  std::vector<Entry> still_held;
  for (const Kind kind : {Kind::kMetric, Kind::kParam, Kind::kTag}) {
    batches_.send(run_->id, kind, std::move(items.at(static_cast<std::size_t>(kind))),
                  [&](const Item& item) { still_held.push_back(entry_of(kind, item)); });
  }
  spool_.replace_held_back(still_held);
}

// A request whose answer was lost may have been carried out. A metric's points are sent in order,
// so if the server's latest is among them, it has that one and all before it.
void Delivery::drop_stored(std::vector<Item>& points) const {
  std::map<std::string, std::size_t> stored_until;
  for (std::size_t i = 0; i < points.size(); ++i) {
    const Item& point = points[i];
    const auto key = state_.keys.find(point.name);
    const auto latest = run_->latest.find(key == state_.keys.end() ? point.name : key->second);
    if (latest != run_->latest.end() && latest->second == Moment(point.step, point.time)) {
      stored_until.try_emplace(point.name, i + 1);
    }
  }
  std::vector<Item> rest;
  for (std::size_t i = 0; i < points.size(); ++i) {
    if (i >= stored_until[points[i].name]) rest.push_back(std::move(points[i]));
  }
  points = std::move(rest);
}

void Delivery::renew_token_if_due() {
  const auto now = std::chrono::steady_clock::now();
  if (!client_.server().is_azure || !run_ || now < next_renewal_) return;
  next_renewal_ = now + kTokenRenewal / 10;
  try {
    client_.renew_azure_token(
        run_->experiment_id.empty() ? state_.target.experiment_id : run_->experiment_id, run_->id);
    next_renewal_ = now + kTokenRenewal;
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): the old one may still do.
  }
}

void Delivery::connect() {
  const std::string& joined = state_.target.run_id;
  const std::string id = joined.empty() ? state_.run_id : joined;
  std::optional<Run> run = id.empty() ? std::nullopt : client_.get_run(id);
  if (!run && !joined.empty()) throw Rejected("it has no run " + joined + " (MLFLOW_RUN_ID)", "");
  if (!run && !id.empty()) {
    warn_(fmt::format("MLflow does not have the run {}, so all of it is sent to a new one", id));
    state_.run_id.clear();
  }
  run_ = run ? *std::move(run) : create_run();
  if (run_->id == state_.run_id) return;
  state_.tracking_uri = client_.server().uri;
  state_.workspace = client_.server().workspace;
  state_.run_id = run_->id;
  state_.sent_bytes = 0;
  state_.params.clear();
  state_.changed.clear();
  state_.registered.clear();
  uploaded_.clear();
  registration_.reset();
  spool_.replace_held_back({});
  spool_.save_state(state_);
}

Run Delivery::create_run() {
  Target target = state_.target;
  if (!target.names_experiment() && !target.parent_run_id.empty()) {
    target.experiment_id = client_.get_run(target.parent_run_id).value_or(Run{}).experiment_id;
  }
  const std::string experiment = client_.experiment_id(target);
  if (state_.creation_tag.empty()) {
    state_.creation_tag = random_hex(16);
    spool_.save_state(state_);
  } else {
    try {
      if (auto made = client_.find_run(experiment, kCreationTag, state_.creation_tag)) return *made;
    } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): not all can search.
    }
  }
  Pairs tags{{kCreationTag, state_.creation_tag}};
  if (!target.parent_run_id.empty()) tags["mlflow.parentRunId"] = target.parent_run_id;
  return client_.create_run(experiment, state_.run_name, state_.start_time, tags);
}

void Delivery::send(const Spool::Piece& piece) {
  std::vector<Item> points;
  for (const Entry& entry : piece.entries) {
    if (const auto* began = std::get_if<Began>(&entry)) send_start(*began);
    if (const auto* stored = std::get_if<Stored>(&entry)) send_media(*stored);
    if (const auto* measured = std::get_if<Measured>(&entry)) add_points(points, *measured);
  }
  drop_stored(points);
  send_items(Kind::kMetric, std::move(points));
  // The end of an earlier start is no news, and its files have been replaced.
  if (!piece.is_last || piece.entries.empty()) return;
  const auto* ended = std::get_if<Ended>(&piece.entries.back());
  if (ended == nullptr) return;
  // The values must not be sent again for the sake of a file.
  state_.sent_bytes = piece.last_begins;
  spool_.save_state(state_);
  retries_held_back_ = true;
  send_end(*ended);
}

// A parameter can never change, so a later value becomes a tag.
void Delivery::send_start(const Began& began) {
  try {
    client_.set_status(run_->id, "RUNNING");
  } catch (const Rejected&) {     // NOLINT(bugprone-empty-catch): Azure ML sets its jobs' itself.
  } catch (const ServerFault&) {  // NOLINT(bugprone-empty-catch): in an outage the next call fails.
  }
  std::vector<Item> params = items_of(began.params);
  std::vector<Item> tags = items_of(began.tags);
  batches_.assign_keys(params);
  Pairs first = state_.params;
  first.insert(run_->params.begin(), run_->params.end());
  std::vector<Item> fresh;
  for (Item& param : params) {
    const std::string& key = state_.keys.at(param.name);
    param.text = batches_.fit_param(param);
    const auto [known, added] = first.try_emplace(key, param.text);
    if (added) {
      fresh.push_back(param);
    } else if (known->second != param.text || state_.changed.contains(key)) {
      tags.push_back({kChangedPrefix + key, state_.changed[key] = param.text});
    }
  }
  send_items(Kind::kParam, std::move(fresh));
  state_.params = std::move(first);
  send_items(Kind::kTag, std::move(tags));
}

// The status goes first: a model may be too large for the time that is left. A part that is refused
// or makes the server fail keeps no other from being sent.
void Delivery::send_end(const Ended& ended) {
  std::exception_ptr fault;
  std::set<std::string> refusals;
  const auto attempt = [&](const std::string& complaint, const auto& part) {
    try {
      part();
    } catch (const Rejected& error) {
      if (refusals.insert(complaint).second) warn_(complaint + ": " + error.what());
    } catch (const ServerFault&) {
      fault = std::current_exception();
    }
  };
  const auto attempt_file = [&](const std::string& name) {
    attempt(
        "MLflow did not take all of the run's files, which stay in " + spool_.run_dir().string(),
        [&] { send_file(name); });
  };
  attempt("MLflow refused the status " + ended.status,
          [&] { client_.set_status(run_->id, ended.status, ended.time); });
  for (const std::string& name : ended.files) {
    if (name != kModelFile) attempt_file(name);
  }
  if (!ended.register_as.empty()) {
    attempt("MLflow did not register the model as " + ended.register_as,
            [&] { send_model(ended); });
  }
  if (std::ranges::count(ended.files, kModelFile) > 0) attempt_file(kModelFile);
  if (fault) std::rethrow_exception(fault);
  uploaded_.clear();
  registration_.reset();
}

void Delivery::send_file(const std::string& name) {
  const Path file = spool_.run_dir() / name;
  if (client_.server().is_azure || uploaded_.contains(name) || !is_plain_name(name) ||
      !is_regular_file(symlink_status(file))) {
    return;
  }
  const std::vector<std::string> secrets = secrets_in_hparams(spool_.run_dir());
  if (secrets.empty() || name == kModelFile) {
    client_.upload(*run_, file);
  } else {
    const InputFile input(file);
    client_.upload(
        *run_, Artifact{.path = name, .text = redact_repeats(input.read(input.size()), secrets)});
  }
  uploaded_.insert(name);
}

void Delivery::send_media(const Stored& stored) {
  std::error_code absent;  // A resume removes those of the steps that were lost.
  const Path file = canonical(spool_.run_dir(), absent) / stored.media;
  if (!stored.media.starts_with(std::string(run_file::kMedia) + '/') ||
      canonical(file, absent) != file || !is_regular_file(file, absent)) {
    return;
  }
  const auto complain = [&](const std::exception& error) {
    if (std::exchange(has_refused_media_, true)) return;
    warn_(fmt::format("MLflow did not take {}, which stays in the run directory: {}", stored.media,
                      error.what()));
  };
  try {
    client_.upload(*run_, Artifact{.path = stored.media, .file = file});
  } catch (const Rejected& error) {
    complain(error);
  } catch (const ServerFault& error) {
    complain(error);
  }
}

void Delivery::send_model(const Ended& ended) {
  if (!registration_) {
    if (finished_run_hash(spool_.run_dir()) != ended.weights_sha256) {
      throw Rejected("later training has replaced its weights", "");
    }
    FinalWeights weights = final_weights(spool_.run_dir());
    if (is_symlink(weights.file)) throw Rejected(weights.file.string() + " is a link", "");
    registration_.emplace(*run_, ended.register_as, std::move(weights), ended.weights_sha256);
  }
  if (registration_->identity() == state_.registered) return;
  console::info(registration_->complete(client_));
  state_.registered = registration_->identity();
}

std::string describe_unsent(const Spool& spool) {
  std::int64_t params = 0;
  std::int64_t values = 0;
  std::int64_t media = 0;
  std::optional<Ended> end;
  spool.for_each(spool.load_state().sent_bytes, [&](const Entry& entry) {
    end.reset();
    if (const auto* began = std::get_if<Began>(&entry)) params = std::ssize(began->params);
    if (const auto* measured = std::get_if<Measured>(&entry))
      values += std::ssize(measured->metrics);
    if (std::holds_alternative<Stored>(entry)) ++media;
    if (const auto* ended = std::get_if<Ended>(&entry)) end = *ended;
  });
  const auto [held_values, held_params, held_tags] = held_items(spool);
  params += std::ssize(held_params);
  values += std::ssize(held_values);
  std::vector<std::string> parts;
  if (!held_tags.empty()) parts.push_back(count_of(std::ssize(held_tags), "tag"));
  if (params > 0) parts.push_back(count_of(params, "parameter"));
  if (values > 0) parts.push_back(count_of(values, "metric value"));
  if (media > 0) parts.push_back(count_of(media, "logged file"));
  if (end) parts.push_back("the run's end with " + count_of(std::ssize(end->files), "file"));
  return join(parts, ", ");
}

}  // namespace lockstep::mlflow
