#include <fmt/format.h>
#include <lockstep/error.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "base/console.h"
#include "base/text.h"
#include "cli/commands.h"
#include "options/command.h"
#include "run/checkpoints/shipped_weights.h"
#include "run/files/output_file.h"
#include "run/weights/safetensors.h"
#include "run/weights/torch_file.h"
#include "run/weights/weights.h"
#include "vision/models/model_card.h"
#include "vision/models/python.h"

namespace lockstep::cli {
namespace {

/// In the metadata of a safetensors export, which is otherwise just like a run's only model.
constexpr const char* kExportMark = "lockstep_export";

std::string export_format_of(const Path& output) {
  const std::string extension = to_lower(output.extension().string());
  if (extension == ".safetensors") return "safetensors";
  if (extension == ".pt" || extension == ".pth" || extension == ".bin") return "pt";
  if (extension == ".ckpt") return "ckpt";
  if (extension == ".onnx") return "onnx";
  throw UsageError(fmt::format("cannot tell the format from the name {}", output.string()),
                   "end it in .safetensors, .pt, .ckpt or .onnx, or pass --format");
}

/// PyTorch's picklers number each object that they make, and lockstep's does not. So the first
/// instructions tell an export from a file of torch.save, which may hold a whole training state.
bool is_export(const InputFile& file) {
  using namespace std::string_view_literals;
  constexpr std::uint64_t kMostHeaderBytes = 100'000'000;
  const std::string start = file.read(256);
  if (start.starts_with("PK\3\4")) {
    return start.find("\x80\2ccollections\nOrderedDict\n)R"sv) != std::string::npos ||
           start.find("\x80\2}(X\x19\0\0\0pytorch-lightning_version"sv) != std::string::npos;
  }
  if (start.find("\x12\x08lockstep") == 2) return true;  // ONNX names its writer after its version.
  if (start.size() <= 8 || start[8] != '{') return false;
  const std::uint64_t header = std::min(ByteReader(start, "it").number(8), kMostHeaderBytes);
  return file.read(8 + header).find(fmt::format("\"{}\":", kExportMark)) != std::string::npos;
}

void check_strip_prefix(const Weights& weights, const std::string& prefix) {
  const HostTensors& tensors = weights.file.tensors;
  const auto has_prefix = [&](const auto& entry) { return entry.first.starts_with(prefix); };
  if (tensors.empty() || std::ranges::any_of(tensors, has_prefix)) return;
  throw UsageError(fmt::format("no name in {} starts with '{}'; the first is '{}'",
                               weights.source.string(), prefix, printable(tensors.begin()->first)),
                   "correct --strip-prefix; `lockstep inspect` lists the names");
}

/// Only Python can trace a network.
std::string onnx_of(const Weights& weights) {
  const std::map<std::string, std::string>& metadata = weights.file.metadata;
  if (!vision::has_card(metadata) || metadata.at("architecture") == vision::kTorchScript) {
    throw UsageError(weights.source.string() + " has weights, but ONNX needs their network too",
                     "export a model that `lockstep train` made from a --model-arch");
  }
  const UniqueFd model(::memfd_create("model", MFD_CLOEXEC));
  const Path shared = fmt::format("/proc/{}/fd/{}", ::getpid(), model.get());
  stream_safetensors(weights.file,
                     [&](std::string_view bytes) { write_all(model.get(), bytes, shared); });
  if (vision::run_python("lockstep.onnx_export", {shared}, "ONNX") != 0)
    throw Error("Python could not write the model as ONNX", "see its message above");
  return read_file(shared, std::size_t{1} << 31U);
}

void stream_export(const Weights& weights, const std::string& format, const ByteSink& sink) {
  if (format == "pt") {
    stream_state_dict(weights.file.tensors, sink);
  } else if (format == "ckpt") {
    stream_lightning_checkpoint(weights, sink);
  } else {
    stream_safetensors(weights.file, sink);
  }
}

}  // namespace

int run_export(const std::vector<std::string>& arguments) {
  Path output;
  std::string format = "auto";
  std::string strip_prefix;
  std::string add_prefix;
  bool force = false;
  Flags flags(
      "Converts the weights of a file, a checkpoint or a run directory to safetensors, to a "
      "PyTorch state dict (pt) or to a Lightning checkpoint (ckpt). With the Python package, it "
      "also "
      "writes a model of `lockstep train` as ONNX.");
  flags.add("output", output, "The file to write, in place of OUTPUT");
  flags.add("format", format, "What to write; auto follows the output's extension")
      .choices({"auto", "safetensors", "pt", "ckpt", "onnx"});
  flags.add("strip-prefix", strip_prefix, "Take this off the names that start with it");
  flags.add("add-prefix", add_prefix, "Then put this before every name, as in 'model.'");
  flags.add("force", force, "Replace OUTPUT even if it is not an earlier export");
  std::vector<std::string> paths;
  const std::string usage = "lockstep export [FLAGS] SOURCE OUTPUT";
  if (parse_command(usage, arguments, flags, &paths) == ParseOutcome::kAnswered) return 0;
  if (!output.empty()) paths.push_back(output.string());
  if (paths.size() != 2 || paths.back().empty()) {
    throw UsageError(fmt::format("export takes a source and an output, and was given {}",
                                 paths.empty() ? "neither" : "'" + join(paths, "', '") + "'"),
                     usage);
  }
  output = paths.back();
  if (format == "auto") format = export_format_of(output);
  if (format == "onnx" && !(strip_prefix + add_prefix).empty())
    throw UsageError("the tensors of an ONNX model cannot be renamed", "leave the prefixes out");

  const OutputFile file(output, {"an earlier export", is_export}, force, paths.front());
  ShippedWeights shipped = shipped_weights(paths.front());
  Weights& weights = shipped.weights;
  check_strip_prefix(weights, strip_prefix);
  weights.file.tensors = rename_weights(std::move(weights.file.tensors), strip_prefix, add_prefix);
  weights.file.metadata.emplace("format", "pt");  // Hugging Face's loaders look for it.
  const std::string which = shipped.describe();
  weights.file.metadata.emplace(kExportMark, which);
  if (!weights.skipped.empty()) {
    console::warn(fmt::format("left out what is not a tensor ({} in all), such as '{}'",
                              weights.skipped.size(), printable(weights.skipped.front())));
  }

  if (format == "onnx") {
    file.write(onnx_of(weights));
  } else {
    file.write([&](const ByteSink& sink) { stream_export(weights, format, sink); });
  }
  const auto count = static_cast<std::int64_t>(weights.file.tensors.size());
  console::info(fmt::format("wrote {} from {}{} to {}", count_of(count, "tensor"),
                            weights.source.string(), which.empty() ? "" : " (" + which + ")",
                            output.string()));
  return 0;
}

}  // namespace lockstep::cli
