#include "run/weights/torch_archive.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "run/io/file_io.h"
#include "run/weights/torch_types.h"

namespace lockstep {
namespace {

using Kind = PickleValue::Kind;

constexpr std::uint64_t base_allowance = std::uint64_t{64} << 20U;
constexpr const char* save_plain_tensors =
    "in Python, turn it into a dense tensor of a usual type, or leave it out, and save again";

void spend(std::uint64_t& allowance, std::uint64_t bytes) {
  if (bytes > allowance) {
    throw UnsupportedContent(
        "its contents would expand to many times its own size",
        "if you trust it, load it in Python and save it again with each tensor cloned");
  }
  allowance -= bytes;
}

[[noreturn]] void throw_bad_tensor(const std::string& name) {
  throw Malformed(fmt::format("the description of '{}' is broken", printable(name)));
}

const PickleValue& item(const PickleValue& tuple, std::size_t index, const std::string& name) {
  if (tuple.kind != Kind::tuple || index >= tuple.items.size()) throw_bad_tensor(name);
  return *tuple.items[index];
}

std::int64_t to_count(const PickleValue& value, const std::string& name) {
  if (value.kind != Kind::integer || value.integer < 0) throw_bad_tensor(name);
  return value.integer;
}

std::vector<std::int64_t> to_counts(const PickleValue& tuple, const std::string& name) {
  if (tuple.kind != Kind::tuple || tuple.items.size() > max_dimensions) throw_bad_tensor(name);
  std::vector<std::int64_t> counts;
  counts.reserve(tuple.items.size());
  for (const PickleValue* value : tuple.items) counts.push_back(to_count(*value, name));
  return counts;
}

/// `type` is a storage class or a torch.dtype.
std::string to_dtype(const PickleValue& type, const std::string& name) {
  if (type.kind != Kind::global || type.text.empty()) throw_bad_tensor(name);
  for (const TorchType& known : torch_types) {
    if (type.text == known.storage || type.text == known.torch_dtype) {
      return std::string(known.dtype);
    }
  }
  throw UnsupportedContent(
      fmt::format("'{}' has the type {}", printable(name), printable(type.text)),
      save_plain_tensors);
}

/// One dimension of a view, in bytes.
struct Axis {
  std::uint64_t size = 0;
  std::uint64_t stride = 0;
};

/// Where a tensor's elements lie in its storage: in runs of contiguous bytes, along `axes`.
struct View {
  std::uint64_t start = 0;
  std::uint64_t run = 0;
  std::vector<Axis> axes;  ///< Innermost first; none if the whole tensor is one run.
};

/// Nothing if an element would lie outside the storage. Requires a tensor that is not empty.
std::optional<View> plan_view(const HostTensor& tensor, const std::vector<std::int64_t>& strides,
                              std::uint64_t offset, std::uint64_t storage_bytes) {
  const auto width = static_cast<std::uint64_t>(element_bits(tensor.dtype) / 8);
  if (offset >= storage_bytes / width) return std::nullopt;
  std::uint64_t room = (storage_bytes / width) - offset - 1;
  View view{.start = offset * width, .run = width};
  for (std::size_t i = strides.size(); i-- > 0;) {
    const auto size = static_cast<std::uint64_t>(tensor.shape[i]);
    const auto stride = static_cast<std::uint64_t>(strides[i]);
    if (size == 1) continue;
    if (stride > room / (size - 1)) return std::nullopt;
    room -= stride * (size - 1);
    if (view.axes.empty() && stride * width == view.run) {
      view.run *= size;
    } else {
      view.axes.push_back({size, stride * width});
    }
  }
  return view;
}

std::string gather(std::string_view storage, const View& view, std::uint64_t size) {
  std::string bytes(size, '\0');
  std::vector<std::uint64_t> index(view.axes.size());
  std::uint64_t from = view.start;
  for (std::uint64_t to = 0; to < size; to += view.run) {
    std::memcpy(&bytes[to], &storage[from], view.run);
    for (std::size_t i = 0; i < index.size(); ++i) {
      from += view.axes[i].stride;
      if (++index[i] < view.axes[i].size) break;
      from -= view.axes[i].stride * view.axes[i].size;
      index[i] = 0;
    }
  }
  return bytes;
}

}  // namespace

TorchArchive::TorchArchive(const Path& file) : zip_(file) {
  const std::uint64_t size = InputFile(file).size();
  copy_allowance_ = base_allowance + (9 * size);  // Reading each record once is a copy too.
  view_allowance_ = base_allowance + (256 * size);
  const auto& entries = zip_.entries();
  const auto main = std::ranges::find_if(entries, [](const auto& entry) {
    return entry.first.substr(entry.first.find('/') + 1) == "data.pkl";
  });
  if (main == entries.end()) {
    throw UnsupportedContent("it is a ZIP archive, but not one from torch.save",
                             "if it holds a weights file, unpack it and give that file");
  }
  folder_ = main->first.substr(0, main->first.find('/') + 1);
  if (entries.contains(folder_ + "constants.pkl")) {
    throw UnsupportedContent(
        "it is a TorchScript archive, as torch.jit.save and C++'s torch::save write",
        "in Python: torch.save(torch.jit.load(PATH).state_dict(), 'weights.pt')");
  }
  if (entries.contains(folder_ + "byteorder") && *record("byteorder") == "big") {
    throw UnsupportedContent("it was saved on a big-endian machine",
                             "in Python: torch.save(torch.load(PATH), 'weights.pt')");
  }
}

const TorchArchive::Record& TorchArchive::record(const std::string& name) {
  if (const auto known = records_.find(name); known != records_.end()) return known->second;
  const auto found = zip_.entries().find(folder_ + name);
  if (found == zip_.entries().end()) throw Malformed(fmt::format("it lacks {}", printable(name)));
  // Entries that overlap could make reading them take for ever.
  spend(copy_allowance_, std::max(found->second.size, found->second.packed_size));
  return records_[name] = std::make_shared<const std::string>(zip_.read(found->first));
}

std::optional<HostTensor> TorchArchive::tensor(const PickleValue& value, const std::string& name) {
  if (value.kind != Kind::call) return std::nullopt;
  const PickleValue* function = value.subject;
  const PickleValue* arguments = value.arguments;
  // A Parameter, or a tensor with attributes, wraps the call that builds its data.
  constexpr int max_wrappers = 8;
  for (int depth = 0; depth < max_wrappers; ++depth) {
    const bool rebuilds = function->kind == Kind::global &&
                          function->text.starts_with("_rebuild_") &&
                          function->subject->text.starts_with("torch.");
    if (!rebuilds) {
      if (depth == 0) return std::nullopt;
      break;
    }
    if (function->text.starts_with("_rebuild_parameter")) {
      const PickleValue& data = item(*arguments, 0, name);
      if (data.kind != Kind::call) break;
      function = data.subject;
      arguments = data.arguments;
    } else if (function->text.starts_with("_rebuild_from_type")) {
      function = &item(*arguments, 0, name);
      arguments = &item(*arguments, 2, name);
    } else {
      return rebuild(*function, *arguments, name);
    }
  }
  throw_bad_tensor(name);
}

HostTensor TorchArchive::rebuild(const PickleValue& function, const PickleValue& arguments,
                                 const std::string& name) {
  const bool untyped = function.text == "_rebuild_tensor_v3";
  if (!untyped && function.text != "_rebuild_tensor_v2" && function.text != "_rebuild_tensor") {
    throw UnsupportedContent(fmt::format("'{}' is no plain tensor (it needs {})", printable(name),
                                         printable(function.text)),
                             save_plain_tensors);
  }
  const PickleValue& reference = item(arguments, 0, name);
  if (reference.kind != Kind::persistent) throw_bad_tensor(name);
  const PickleValue& id = *reference.subject;  // ("storage", class, key, device, count)
  const std::size_t flags_at = untyped ? 7 : 6;
  if (arguments.items.size() > flags_at && !arguments.items[flags_at]->items.empty()) {
    throw UnsupportedContent(
        fmt::format("'{}' is a conjugated or negated view", printable(name)),
        "in Python, call resolve_conj() and resolve_neg() on it, and save again");
  }

  HostTensor tensor{.dtype = to_dtype(untyped ? item(arguments, 6, name) : item(id, 1, name), name),
                    .shape = to_counts(item(arguments, 2, name), name)};
  const std::vector<std::int64_t> strides = to_counts(item(arguments, 3, name), name);
  const auto size = byte_count(tensor.dtype, tensor.shape);
  constexpr std::size_t max_key_size = 255;
  const std::string_view key = item(id, 2, name).text;
  if (!size || strides.size() != tensor.shape.size() || key.size() > max_key_size) {
    throw_bad_tensor(name);
  }
  if (*size == 0) return tensor;

  const Record& storage = record("data/" + std::string(key));
  const auto view =
      plan_view(tensor, strides, to_count(item(arguments, 1, name), name), storage->size());
  if (!view) throw Malformed(fmt::format("'{}' reaches past its storage", printable(name)));
  spend(view_allowance_, *size);
  if (view->axes.empty()) {
    tensor.bytes = std::string_view(*storage).substr(view->start, *size);
    tensor.owner = storage;
  } else {
    spend(copy_allowance_, *size);
    const auto copy = std::make_shared<const std::string>(gather(*storage, *view, *size));
    tensor.bytes = *copy;
    tensor.owner = copy;
  }
  return tensor;
}

}  // namespace lockstep
