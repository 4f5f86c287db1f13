#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>

#include "run/io/bytes.h"
#include "run/weights/torch_archive.h"
#include "run/weights/torch_file.h"

namespace lockstep {
namespace {

using Kind = PickleValue::Kind;

constexpr std::size_t max_dict_depth = 16;
constexpr std::size_t max_dict_entries = 1'000'000;
constexpr std::size_t max_name_bytes = 64'000'000;  // Of all names together.

/// Where training scripts put the model's state dict, the likeliest first.
constexpr auto usual_keys =
    std::to_array<std::string_view>({"state_dict", "model_state_dict", "model_state", "model",
                                     "module", "net", "network", "weights", "params"});

/// A dict, or an object that is filled like one, as OrderedDict is.
bool is_mapping(const PickleValue& value) {
  return value.kind == Kind::dict || (value.kind == Kind::call && !value.items.empty());
}

bool is_module(const PickleValue& value) {
  return value.state != nullptr && value.state->find("_modules") != nullptr;
}

[[noreturn]] void refuse_module() {
  throw UnsupportedContent(
      "it holds a whole pickled module, which only that module's own code can rebuild",
      "in Python, save its weights instead: torch.save(model.state_dict(), 'weights.pt')");
}

/// Gathers a state dict's tensors. Those of nested dicts get dotted names.
class StateDictWalk {
 public:
  explicit StateDictWalk(TorchArchive& archive) : archive_(archive) {}

  /// The weights under a usual key of `mapping`, else all that it holds.
  Weights search(const PickleValue& mapping) {
    const Entered entered(*this, mapping);
    count(mapping.items.size() / 2, 0);
    bool holds_module = false;
    for (const std::string_view key : usual_keys) {
      const PickleValue* inner = mapping.find(key);
      if (inner == nullptr || is_open(*inner)) continue;
      holds_module = holds_module || is_module(*inner);
      if (!is_mapping(*inner)) continue;
      if (Weights found = search(*inner); !found.file.tensors.empty()) return found;
    }
    if (holds_module) refuse_module();
    Weights found;
    collect(mapping, "", found);
    return found;
  }

 private:
  /// Keeps a dict on the path from the root, by which cycles and depth are noticed.
  class Entered {
   public:
    Entered(StateDictWalk& walk, const PickleValue& mapping) : path_(walk.path_) {
      if (path_.size() == max_dict_depth) {
        throw Malformed(fmt::format("its dicts are nested more than {} deep", max_dict_depth));
      }
      path_.push_back(&mapping);
    }
    Entered(const Entered&) = delete;
    Entered& operator=(const Entered&) = delete;
    ~Entered() { path_.pop_back(); }

   private:
    std::vector<const PickleValue*>& path_;
  };

  [[nodiscard]] bool is_open(const PickleValue& value) const {
    return std::ranges::find(path_, &value) != path_.end();
  }

  void count(std::size_t entries, std::size_t name_bytes) {
    entries_ += entries;
    name_bytes_ += name_bytes;
    if (entries_ <= max_dict_entries && name_bytes_ <= max_name_bytes) return;
    throw Malformed(fmt::format("its dicts hold more than {} entries or {} bytes of names",
                                max_dict_entries, max_name_bytes));
  }

  void collect(const PickleValue& mapping, const std::string& prefix, Weights& found) {
    count(mapping.items.size() / 2, 0);
    for (std::size_t i = 0; i < mapping.items.size(); i += 2) {
      const PickleValue& key = *mapping.items[i];
      const PickleValue& value = *mapping.items[i + 1];
      if (key.kind != Kind::text) continue;  // As in an optimizer's state.
      count(0, prefix.size() + key.text.size());
      const std::string name = prefix + std::string(key.text);
      if (auto tensor = archive_.tensor(value, name)) {
        if (!is_utf8(name) || !found.file.tensors.emplace(name, std::move(*tensor)).second) {
          throw Malformed(fmt::format("the name '{}' is repeated, or not UTF-8", printable(name)));
        }
      } else if (is_mapping(value) && !is_open(value)) {
        const Entered entered(*this, value);
        collect(value, name + ".", found);
      } else {
        found.skipped.push_back(name);
      }
    }
  }

  TorchArchive& archive_;
  std::vector<const PickleValue*> path_;
  std::size_t entries_ = 0;
  std::size_t name_bytes_ = 0;
};

std::optional<std::int64_t> counter(const PickleValue& mapping, std::string_view key) {
  const PickleValue* value = mapping.find(key);
  if (value == nullptr || value->kind != Kind::integer || value->integer < 0) return std::nullopt;
  return value->integer;
}

/// C++'s torch::pickle_save wraps each dict in a call that tags its type.
const PickleValue& untagged(const PickleValue& value) {
  const bool tagged = value.kind == Kind::call &&
                      value.subject->is_global("torch.jit._pickle", "restore_type_tag") &&
                      !value.arguments->items.empty();
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): the pickle owns every value.
  return tagged ? *value.arguments->items.front() : value;
}

Weights find_weights(const Path& file) {
  TorchArchive archive(file);
  const Pickle pickle(archive.pickle());
  const PickleValue& root = untagged(pickle.root());
  if (is_module(root)) refuse_module();
  Weights weights = is_mapping(root) ? StateDictWalk(archive).search(root) : Weights{};
  if (weights.file.tensors.empty()) {
    throw UnsupportedContent("it holds no dict of named tensors",
                             "in Python: torch.save(model.state_dict(), 'weights.pt')");
  }
  weights.format = root.find("pytorch-lightning_version") != nullptr ? "ckpt" : "pt";
  weights.step = counter(root, "global_step");
  weights.epoch = counter(root, "epoch");
  return weights;
}

}  // namespace

Weights read_torch_file(const Path& file) {
  const std::string origin = file.string();
  try {
    return find_weights(file);
  } catch (const Malformed& problem) {
    throw UsageError(fmt::format("{} is not a valid torch.save file: {}", origin, problem.what()),
                     "copy, download or save it again");
  } catch (const UnsupportedContent& problem) {
    throw UsageError(fmt::format("cannot read weights from {}: {}", origin, problem.what()),
                     problem.remedy);
  }
}

}  // namespace lockstep
