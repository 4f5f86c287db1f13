#include "run/mlflow/delivery.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/hash.h"
#include "base/text.h"

namespace lockstep::mlflow {
namespace {

constexpr const char* kCreationTag = "lockstep.id";
constexpr const char* kChangedPrefix = "lockstep.changed.";
constexpr std::chrono::minutes kTokenRenewal{5};

std::vector<Item> items_of(const PairList& pairs) {
  std::vector<Item> items;
  for (const auto& [name, text] : pairs) items.push_back({name, text});
  return items;
}

/// A run directory may have come from anywhere, and must not have other files sent.
bool is_plain_name(const std::string& name) { return Path(name).filename() == name; }

}  // namespace

Delivery::Delivery(Spool spool, Server server, Warn warn, Cancelled cancelled)
    : spool_(std::move(spool)),
      state_(spool_.load_state()),
      client_(std::move(server), std::move(cancelled)),
      warn_(std::move(warn)),
      batches_(client_, state_.keys, warn_) {}

std::string Delivery::where() const {
  if (!run_) return {};
  if (client_.server().is_azure) return run_->id;
  return fmt::format("{}/#/experiments/{}/runs/{}", client_.server().base,
                     http::escape(run_->experiment_id), http::escape(run_->id));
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
  is_connected_ = true;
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
  state_.run_id = run_->id;
  state_.sent_bytes = 0;
  state_.params.clear();
  state_.changed.clear();
  state_.registered.clear();
  uploaded_.clear();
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
    if (const auto* measured = std::get_if<Measured>(&entry)) {
      for (const auto& [name, value] : measured->metrics) {
        points.push_back({name, "", value, measured->time, measured->step});
      }
    }
  }
  batches_.send(run_->id, Kind::kMetric, std::move(points));
  // The end of an earlier start is no news, and its files have been replaced.
  if (!piece.is_last || piece.entries.empty()) return;
  const auto* ended = std::get_if<Ended>(&piece.entries.back());
  if (ended == nullptr) return;
  // The values must not be sent again for the sake of a file.
  state_.sent_bytes = piece.last_begins;
  spool_.save_state(state_);
  send_end(*ended);
}

// A parameter can never change, so a later value becomes a tag.
void Delivery::send_start(const Began& began) {
  try {
    client_.set_status(run_->id, "RUNNING");
  } catch (const Rejected&) {  // NOLINT(bugprone-empty-catch): Azure ML sets its jobs' itself.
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
  batches_.send(run_->id, Kind::kParam, std::move(fresh));
  state_.params = std::move(first);
  batches_.send(run_->id, Kind::kTag, std::move(tags));
}

// The status goes first: a model may be too large for the time that is left.
void Delivery::send_end(const Ended& ended) {
  try {
    client_.set_status(run_->id, ended.status, ended.time);
  } catch (const Rejected& error) {
    warn_(fmt::format("MLflow refused the status {}: {}", ended.status, error.what()));
  }
  try {
    send_model_and_files(ended);
  } catch (const Rejected& error) {
    warn_(fmt::format("MLflow did not take the run's files{}, which stay in {}: {}",
                      ended.register_as.empty() ? "" : " or register its model",
                      spool_.run_dir().string(), error.what()));
  }
  uploaded_.clear();
}

void Delivery::send_model_and_files(const Ended& ended) {
  const bool is_azure = client_.server().is_azure;
  for (const std::string& name : ended.files) {
    const Path file = spool_.run_dir() / name;
    if (is_azure || uploaded_.contains(name) || !is_plain_name(name) ||
        !is_regular_file(symlink_status(file))) {
      continue;
    }
    client_.upload(*run_, file);
    uploaded_.insert(name);
  }
  const std::string model = ended.register_as + ' ' + ended.weights_sha256;
  if (ended.register_as.empty() || model == state_.registered) return;
  try {
    client_.register_model(*run_, ended.register_as,
                           Path(is_azure ? kAzureOutputs : "") / kModelFile);
    state_.registered = model;
  } catch (const Rejected& error) {
    warn_(fmt::format("MLflow did not register the model as {}: {}", ended.register_as,
                      error.what()));
  }
}

std::string describe_unsent(const Spool& spool) {
  std::int64_t params = 0;
  std::int64_t values = 0;
  std::optional<Ended> end;
  spool.for_each(spool.load_state().sent_bytes, [&](const Entry& entry) {
    end.reset();
    if (const auto* began = std::get_if<Began>(&entry)) params = std::ssize(began->params);
    if (const auto* measured = std::get_if<Measured>(&entry))
      values += std::ssize(measured->metrics);
    if (const auto* ended = std::get_if<Ended>(&entry)) end = *ended;
  });
  std::vector<std::string> parts;
  if (params > 0) parts.push_back(count_of(params, "parameter"));
  if (values > 0) parts.push_back(count_of(values, "metric value"));
  if (end) parts.push_back("the run's end with " + count_of(std::ssize(end->files), "file"));
  return join(parts, ", ");
}

}  // namespace lockstep::mlflow
