#include "train/resume/checkpointer.h"

#include <fmt/format.h>
#include <lockstep/error.h>
#include <lockstep/module.h>
#include <sys/mman.h>

#include "base/console.h"
#include "engine/comm/vector_kernels.h"
#include "engine/optim/scheduler.h"
#include "train/resume/tensor_io.h"

namespace lockstep {
namespace {

constexpr const char* kSharing = "reading a checkpoint";
constexpr std::int64_t kHugePage = std::int64_t{2} << 20U;

std::int64_t padded_bytes(const at::Tensor& tensor) {
  return divide_up(static_cast<std::int64_t>(tensor.nbytes()), 64) * 64;
}

at::Tensor allocate_staging(std::int64_t bytes) {
  const at::Tensor memory = at::empty({bytes + kHugePage}, at::kByte);
  const auto address = reinterpret_cast<std::intptr_t>(memory.data_ptr());
  at::Tensor aligned = memory.narrow(0, (kHugePage - address % kHugePage) % kHugePage, bytes);
  ::madvise(aligned.data_ptr(), bytes, MADV_HUGEPAGE);
  return aligned;
}

}  // namespace

std::vector<std::string> trainable_names(const Module& module) {
  std::vector<std::string> names;
  for (const auto& entry : module.named_parameters()) {
    if (entry.value().requires_grad()) names.push_back(entry.key());
  }
  return names;
}

void check_finite_weights(const HostTensors& model, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    const HostTensor& tensor = model.at(name);
    const auto finite = [&]<typename Real>(Real) {
      return kernels::all_finite(reinterpret_cast<const Real*>(tensor.bytes.data()),
                                 tensor.bytes.size() / sizeof(Real));
    };
    if ((tensor.dtype == "F32" && !finite(0.0F)) || (tensor.dtype == "F64" && !finite(0.0))) {
      throw Error(name + " is no longer finite, so these weights were not saved",
                  "lower the learning rate");
    }
  }
}

Checkpointer::Checkpointer(detail::Context& context)
    : context_(context), on_progress_([&link = context.group.link()] { link.note_progress(); }) {
  if (!context.run.writes()) return;
  const TrainerOptions& options = context.options;
  store_ = std::make_shared<CheckpointStore>(
      context.run.path() / "checkpoints",
      Retention{options.keep_last, options.save_top_k,
                higher_is_better(monitor(), options.monitor_mode)},
      on_progress_);
  context.run.protect(store_);
}

std::string Checkpointer::monitor() const {
  return context_.options.monitor.empty() ? "val_loss" : context_.options.monitor;
}

StoredCheckpoint Checkpointer::read(const Path& ckpt_path) {
  if (ckpt_path != "best" && ckpt_path != "last") return read_checkpoint(ckpt_path, on_progress_);
  if (store_) {
    auto newest = store_->load_newest();
    if (newest && (ckpt_path == "last" || store_->best() == newest->directory)) return *newest;
    if (newest) return read_checkpoint(store_->best(), on_progress_);
  }
  throw UsageError(fmt::format("there is no {} checkpoint in {}", ckpt_path.string(),
                               context_.options.run_dir.string()),
                   "give the --run-dir of a run that has checkpoints, or a checkpoint's path");
}

std::optional<Snapshot> Checkpointer::find_start(const Path& ckpt_path) {
  context_.enter(kSharing);
  std::optional<StoredCheckpoint> stored;
  if (store_) stored = store_->load_newest();
  // A requeued job is given the same ckpt_path again, and must not go back to it.
  const bool moved_on =
      stored && decode_record(stored->checkpoint.trainer_json).started_from == ckpt_path.string();
  if (context_.group.rank() == 0 && !ckpt_path.empty() && !moved_on && ckpt_path != "last") {
    stored.reset();
    stored = read(ckpt_path);
  }
  if (store_ && !stored && ckpt_path == "last") {
    console::warn("there is no last checkpoint in " + context_.options.run_dir.string() +
                  ", so training starts from step 0");
  }
  return share(std::move(stored));
}

Snapshot Checkpointer::read_for_evaluation(const Path& ckpt_path) {
  context_.enter(kSharing);
  std::optional<StoredCheckpoint> stored;
  if (context_.group.rank() == 0) {
    stored = read(ckpt_path);
    stored->checkpoint.files.erase("optimizer");
  }
  return share(std::move(stored)).value_or(Snapshot{});
}

std::optional<Snapshot> Checkpointer::share(std::optional<StoredCheckpoint> stored) {
  Group& group = context_.group;
  const Path directory = group.link().broadcast(kSharing, stored ? stored->directory.string() : "");
  if (directory.empty()) return std::nullopt;
  Checkpoint checkpoint = stored ? std::move(stored->checkpoint) : Checkpoint{};
  const auto file = [&](const char* name) {
    const NamedTensors tensors = from_host(std::exchange(checkpoint.files[name], {}));
    return broadcast_tensors(group, kSharing, tensors);
  };
  return Snapshot{
      .record = decode_record(group.link().broadcast(kSharing, checkpoint.trainer_json)),
      .model = file("model"),
      .optimizer = from_host(std::exchange(checkpoint.files["optimizer"], {})),
      .state = file("state"),
      .directory = directory};
}

Checkpoint Checkpointer::stage(const Snapshot& snapshot) {
  store_->wait();  // The last save is still reading the staging memory.
  std::map<std::string, const NamedTensors*> files = {{"state", &snapshot.state}};
  if (!snapshot.has_own_weights) {
    files.insert({{"model", &snapshot.model}, {"optimizer", &snapshot.optimizer}});
  }
  std::int64_t bytes = 0;
  for (const auto& file : files) {
    for (const auto& entry : *file.second)
      bytes += entry.second.defined() ? padded_bytes(entry.second) : 0;
  }
  if (!staging_.defined() || staging_.numel() < bytes)
    staging_ = allocate_staging(bytes + bytes / 16);

  const c10::NoGradGuard no_grad;
  Checkpoint checkpoint{.step = snapshot.record.position.step,
                        .epoch = snapshot.record.position.epoch,
                        .trainer_json = encode_record(snapshot.record)};
  if (snapshot.has_own_weights) {
    checkpoint.files["model"] = to_host(snapshot.model);
    checkpoint.files["optimizer"] = to_host(snapshot.optimizer);
  }
  std::int64_t offset = 0;
  for (const auto& [file, tensors] : files) {
    NamedTensors copies;
    for (const auto& [name, tensor] : *tensors) {
      if (!tensor.defined()) continue;
      const at::Tensor room =
          staging_.narrow(0, offset, static_cast<std::int64_t>(tensor.nbytes()));
      copies[name] = room.view(tensor.scalar_type()).view(tensor.sizes()).copy_(tensor);
      offset += padded_bytes(tensor);
    }
    checkpoint.files[file] = to_host(copies);
  }
  return checkpoint;
}

void Checkpointer::save(const Snapshot& snapshot, std::optional<double> score, bool for_requeue) {
  if (!store_) return;
  Checkpoint checkpoint = stage(snapshot);
  checkpoint.for_requeue = for_requeue;
  checkpoint.monitor = monitor();
  checkpoint.score = score;
  auto before_commit = [model = checkpoint.files["model"],
                        names = trainable_names(*context_.module), &run = context_.run] {
    check_finite_weights(model, names);
    run.sync_metrics();  // A resume from here will not log the earlier steps again.
  };
  const Path directory = store_->save(std::move(checkpoint), std::move(before_commit));
  console::record("saving " + directory.string());
}

void Checkpointer::save_as(const Snapshot& snapshot, const Path& directory) {
  if (!store_) return;
  const Checkpoint checkpoint = stage(snapshot);
  check_finite_weights(checkpoint.files.at("model"), trainable_names(*context_.module));
  write_checkpoint(directory, checkpoint, on_progress_);
}

void Checkpointer::finish_writing() {
  if (store_) store_->wait();
}

void Checkpointer::check() {
  if (store_) store_->check();
}

FitResult Checkpointer::wait() {
  context_.enter("saving a checkpoint");
  if (store_) store_->wait();
  const auto from_rank_0 = [&](const Path& path) {
    return context_.group.link().broadcast("saving a checkpoint", path.string());
  };
  return {.best_checkpoint = from_rank_0(store_ ? store_->best() : Path()),
          .last_checkpoint = from_rank_0(store_ ? store_->last() : Path())};
}

}  // namespace lockstep
