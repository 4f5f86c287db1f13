#pragma once
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

#include "run/weights/host_tensor.h"
#include "run/weights/pickle.h"
#include "run/weights/zip_file.h"

namespace lockstep {

/// A sound file that holds something other than plain weights.
struct UnsupportedContent : std::runtime_error {
  UnsupportedContent(const std::string& cause, const char* how_to_mend)
      : std::runtime_error(cause), remedy(how_to_mend) {}
  const char* remedy;
};

/// The records of a torch.save file, and the tensors that its pickle builds from them.
/// Each call throws Malformed or UnsupportedContent.
///
/// A small file cannot ask for much: copies may take 64 MiB plus 8 times its size, and the tensors,
/// which may share their bytes, 64 MiB plus 256 times its size.
class TorchArchive {
 public:
  explicit TorchArchive(const Path& file);

  /// Valid while this archive lives.
  [[nodiscard]] std::string_view pickle() { return *record("data.pkl"); }

  /// The tensor that `value` describes, row-major; nothing if it is no tensor.
  [[nodiscard]] std::optional<HostTensor> tensor(const PickleValue& value, const std::string& name);

 private:
  using Record = std::shared_ptr<const std::string>;

  const Record& record(const std::string& name);
  HostTensor rebuild(const PickleValue& function, const PickleValue& arguments,
                     const std::string& name);

  ZipReader zip_;
  std::string folder_;
  std::map<std::string, Record> records_;
  std::uint64_t copy_allowance_ = 0;
  std::uint64_t view_allowance_ = 0;
};

}  // namespace lockstep
