#include "train/resume/checkpointer.h"

#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>
#include <lockstep/error.h>
#include <sys/mman.h>

#include "base/console.h"
#include "cluster/link/typed_collectives.h"
#include "engine/comm/vector_kernels.h"
#include "run/directory/run_directory.h"
#include "train/resume/model_state.h"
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

void check_finite_weights(const HostTensors& model, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (!model.contains(name)) continue;  // A guest's state_dict may leave it out.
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

Checkpointer::Checkpointer(const Rank& rank, const Model& model, PhaseTracker& phases,
                           RunDirectory& run, const Retention& retention)
    : rank_(rank),
      model_(model),
      phases_(phases),
      run_(run),
      monitor_(retention.monitor),
      on_progress_([&link = rank.link()] { link.note_progress(); }),
      store_(run.open_checkpoints(retention, on_progress_)) {}

std::optional<Snapshot> Checkpointer::find_start(const Path& ckpt_path) {
  phases_.enter(kSharing);
  if (!rank_.is_main()) return share({});
  return share(choose_start(run_.path(), store_.get(), ckpt_path, on_progress_));
}

Snapshot Checkpointer::read_for_evaluation(const Path& ckpt_path) {
  phases_.enter(kSharing);
  Start start{.kind = StartKind::kForeign};
  if (rank_.is_main()) {
    start.checkpoint = read_named_checkpoint(run_.path(), store_.get(), ckpt_path, on_progress_);
    start.checkpoint->checkpoint.files.erase("optimizer");
  }
  return share(std::move(start)).value_or(Snapshot{});
}

void Checkpointer::rank_again() {
  if (store_) store_->rank_again();
}

std::optional<Snapshot> Checkpointer::share(Start start) {
  Group& group = rank_.group;
  StoredCheckpoint stored = std::move(start.checkpoint).value_or(StoredCheckpoint{});
  const auto [kind, directory, monitor] =
      broadcast_value(group.link(), kSharing,
                      std::tuple(start.kind, stored.directory.string(), stored.checkpoint.monitor));
  if (kind == StartKind::kFresh) return std::nullopt;
  Checkpoint& checkpoint = stored.checkpoint;
  const auto file = [&](const char* name) {
    const NamedTensors tensors = from_host(std::exchange(checkpoint.files[name], {}));
    return broadcast_tensors(group, kSharing, tensors);
  };
  return Snapshot{
      .record = decode_record(group.link().broadcast(kSharing, checkpoint.trainer_json)),
      .model = file("model"),
      .optimizer = from_host(std::exchange(checkpoint.files["optimizer"], {})),
      .state = file("state"),
      .directory = directory,
      .kind = kind,
      .monitor = monitor};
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

void Checkpointer::save(const Snapshot& snapshot, std::optional<double> score, bool for_requeue,
                        bool is_interim) {
  if (!store_) return;
  Checkpoint checkpoint = stage(snapshot);
  checkpoint.for_requeue = for_requeue;
  checkpoint.is_interim = is_interim;
  checkpoint.monitor = monitor_;
  checkpoint.score = score;
  auto before_commit = [model = checkpoint.files["model"], names = trainable_names(model_),
                        step = checkpoint.step, &run = run_] {
    check_finite_weights(model, names);
    run.before_commit(step);
  };
  const Path directory = store_->save(std::move(checkpoint), std::move(before_commit));
  console::record("saving " + directory.string());
}

void Checkpointer::save_as(const Snapshot& snapshot, const Path& directory) {
  if (!store_) return;
  const Checkpoint checkpoint = stage(snapshot);
  check_finite_weights(checkpoint.files.at("model"), trainable_names(model_));
  write_checkpoint(directory, checkpoint, on_progress_);
}

void Checkpointer::finish_writing() {
  if (store_) store_->wait();
}

void Checkpointer::check() {
  if (store_) store_->check();
}

CheckpointPaths Checkpointer::wait() {
  phases_.enter("saving a checkpoint");
  if (store_) store_->wait();
  const auto from_rank_0 = [&](const Path& path) {
    return rank_.link().broadcast("saving a checkpoint", path.string());
  };
  return {.best = from_rank_0(store_ ? store_->best() : Path()),
          .last = from_rank_0(store_ ? store_->last() : Path())};
}

}  // namespace lockstep
