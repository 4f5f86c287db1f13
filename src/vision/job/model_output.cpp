#include "vision/job/model_output.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "base/console.h"
#include "run/checkpoints/shipped_weights.h"
#include "run/files/layout.h"

namespace lockstep::vision {
namespace {

/// Whether `file` is a copy of the run's model, or of one of its checkpoints' models.
bool is_model_of_run(const InputFile& file, const Path& run_dir) {
  const std::string bytes = file.read(file.size());
  if (const Path model = run_dir / model_file_name; is_taken(model)) {
    if (InputFile(model).read(bytes.size() + 1) == bytes) return true;
  }
  const FileDigest digest{bytes.size(), crc32_of(bytes)};
  return std::ranges::any_of(
      list_checkpoints(run_dir / run_file::kCheckpoints), [&](const auto& entry) {
        return entry.manifest && entry.manifest->files.at(model_file_name) == digest;
      });
}

}  // namespace

ModelOutput::ModelOutput(Path folder, Path run_dir, bool force)
    : folder_(std::move(folder)), run_dir_(std::move(run_dir)) {
  if (std::error_code absent; equivalent(folder_, run_dir_, absent)) return;
  make_directories(folder_);
  if (::access(folder_.c_str(), W_OK) != 0) throw_file_error("write to", folder_);
  const auto is_own = [run = run_dir_](const InputFile& file) {
    return is_model_of_run(file, run);
  };
  file_.emplace(folder_ / model_file_name, OutputKind{"a copy of this run's model", is_own}, force);
}

void ModelOutput::write() const {
  const ShippedWeights shipped = shipped_weights(run_dir_);
  if (!file_) {
    console::info(fmt::format("the model is {} ({})", shipped.path.string(), shipped.describe()));
    return;
  }
  const InputFile model(shipped.path);
  file_->write(model.read(model.size()));
  console::info(
      fmt::format("wrote {} ({})", (folder_ / model_file_name).string(), shipped.describe()));
}

}  // namespace lockstep::vision
