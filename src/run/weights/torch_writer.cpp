#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/secrets.h"
#include "run/weights/pickle_opcodes.h"
#include "run/weights/torch_file.h"
#include "run/weights/torch_types.h"
#include "run/weights/zip_file.h"

namespace lockstep {
namespace {

using nlohmann::json;
using Op = PickleOp;

/// Writes protocol 2, with only the opcodes and globals that torch.load allows by default.
class PickleWriter {
 public:
  PickleWriter() { op(Op::proto).bytes_ += '\2'; }

  PickleWriter& op(Op code) {
    bytes_ += static_cast<char>(code);
    return *this;
  }

  PickleWriter& text(std::string_view value) {
    op(Op::binunicode);
    append_number(bytes_, value.size(), 4);
    bytes_ += value;
    return *this;
  }

  PickleWriter& integer(std::int64_t value) {
    const bool small = std::in_range<std::int32_t>(value);
    op(small ? Op::binint : Op::long1);
    if (!small) bytes_ += '\10';
    append_number(bytes_, static_cast<std::uint64_t>(value), small ? 4 : 8);
    return *this;
  }

  PickleWriter& integers(const std::vector<std::int64_t>& values) {
    op(Op::mark);
    for (const std::int64_t value : values) integer(value);
    return op(Op::tuple);
  }

  PickleWriter& global(std::string_view module, std::string_view name) {
    op(Op::global).bytes_ += fmt::format("{}\n{}\n", module, name);
    return *this;
  }

  PickleWriter& ordered_dict() {
    return global("collections", "OrderedDict").op(Op::empty_tuple).op(Op::reduce);
  }

  PickleWriter& plain(const json& value) {
    if (value.is_object()) {
      op(Op::empty_dict);
      for (const auto& [key, item] : value.get_ref<const json::object_t&>()) {
        text(key).plain(item).op(Op::setitem);
      }
    } else if (value.is_array()) {
      op(Op::empty_list);
      for (const json& item : value) plain(item).op(Op::append);
    } else if (value.is_string()) {
      text(value.get_ref<const std::string&>());
    } else if (value.is_boolean()) {
      op(value.get<bool>() ? Op::newtrue : Op::newfalse);
    } else if (value.is_number_unsigned()) {
      op(Op::long1).bytes_ += '\11';  // The ninth byte keeps it positive.
      append_number(bytes_, value.get<std::uint64_t>(), 9);
    } else if (value.is_number_integer()) {
      integer(value.get<std::int64_t>());
    } else if (value.is_number()) {
      op(Op::binfloat);
      append_number(bytes_, std::bit_cast<std::uint64_t>(value.get<double>()), 8);
      std::reverse(bytes_.end() - 8, bytes_.end());  // Pickle's floats alone are big-endian.
    } else {
      op(Op::none);
    }
    return *this;
  }

  [[nodiscard]] std::string finish() { return std::move(op(Op::stop).bytes_); }

 private:
  std::string bytes_;
};

std::vector<std::int64_t> row_major_strides(const std::vector<std::int64_t>& shape) {
  std::vector<std::int64_t> strides(shape.size(), 1);
  for (std::size_t i = shape.size(); i-- > 1;) {
    strides[i - 1] = strides[i] * std::max<std::int64_t>(shape[i], 1);
  }
  return strides;
}

void write_tensor(PickleWriter& out, const std::string& name, const HostTensor& tensor,
                  std::size_t key) {
  const auto* type = std::ranges::find(torch_types, tensor.dtype, &TorchType::dtype);
  if (type == torch_types.end()) {
    throw UsageError(fmt::format("'{}' has the type {}, which a torch.save file cannot hold",
                                 printable(name), tensor.dtype),
                     "export to safetensors");
  }
  const bool untyped = type->storage.empty();
  const auto size = static_cast<std::int64_t>(tensor.bytes.size());
  out.global("torch._utils", untyped ? "_rebuild_tensor_v3" : "_rebuild_tensor_v2").op(Op::mark);
  out.op(Op::mark).text("storage");
  out.global(untyped ? "torch.storage" : "torch", untyped ? "UntypedStorage" : type->storage);
  out.text(std::to_string(key)).text("cpu");
  out.integer(untyped ? size : size / (element_bits(tensor.dtype) / 8));
  out.op(Op::tuple).op(Op::binpersid);
  out.integer(0).integers(tensor.shape).integers(row_major_strides(tensor.shape));
  out.op(Op::newfalse).ordered_dict();  // requires_grad, and the backward hooks.
  if (untyped) out.global("torch", type->torch_dtype);
  out.op(Op::tuple).op(Op::reduce);
}

/// The n-th tensor's storage has the key n.
void write_state_dict(PickleWriter& out, const HostTensors& tensors) {
  check_tensors(tensors);
  out.ordered_dict();
  std::size_t key = 0;
  for (const auto& [name, tensor] : tensors) {
    write_tensor(out.text(name), name, tensor, key++);
    out.op(Op::setitem);
  }
}

void write_archive(const std::string& pickle, const HostTensors& tensors, const ByteSink& sink) {
  ZipContents contents{{"archive/data.pkl", pickle}, {"archive/byteorder", "little"}};
  std::size_t key = 0;
  for (const auto& [name, tensor] : tensors) {
    contents.emplace_back(fmt::format("archive/data/{}", key++), tensor.bytes);
  }
  contents.emplace_back("archive/version", "3\n");
  stream_zip(contents, sink);
}

}  // namespace

void stream_state_dict(const HostTensors& tensors, const ByteSink& sink) {
  PickleWriter out;
  write_state_dict(out, tensors);
  write_archive(out.finish(), tensors, sink);
}

void stream_lightning_checkpoint(const Weights& weights, const ByteSink& sink) {
  PickleWriter out;
  out.op(Op::empty_dict).op(Op::mark);
  // The oldest version that Lightning 2 neither migrates from nor warns of.
  out.text("pytorch-lightning_version").text("2.0.0");
  out.text("epoch").integer(weights.epoch.value_or(0));
  out.text("global_step").integer(weights.step.value_or(0));
  // Not "hyper_parameters": Lightning passes those to a constructor that we know nothing of.
  const json record = parse_json_object(weights.trainer_json, "the trainer's record");
  if (json hparams = json_member(record, "hparams"); hparams.is_object()) {
    // An earlier release stored secrets in its checkpoints.
    for (auto& [name, value] : hparams.get_ref<json::object_t&>()) {
      if (value.is_string()) value = redact(name, value);
    }
    out.text("lockstep_hparams").plain(hparams);
  }
  write_state_dict(out.text("state_dict"), weights.file.tensors);
  write_archive(out.op(Op::setitems).finish(), weights.file.tensors, sink);
}

}  // namespace lockstep
