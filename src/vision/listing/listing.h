#pragma once
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/os/files.h"

namespace lockstep::vision {

inline constexpr int kNoLabel = -1;

/// Files beneath a root, with their labels. A file costs its relative name and 12 bytes. Classes
/// are named by their folders' very bytes.
class Listing {
 public:
  explicit Listing(Path root = {}, std::vector<std::string> classes = {})
      : root_(std::move(root)), classes_(std::move(classes)) {}

  void add(std::string_view name, int label);

  [[nodiscard]] std::int64_t size() const { return std::ssize(labels_); }
  [[nodiscard]] std::string_view name(std::int64_t index) const;
  [[nodiscard]] Path path(std::int64_t index) const { return root_ / name(index); }
  [[nodiscard]] int label(std::int64_t index) const { return labels_.at(index); }
  [[nodiscard]] const Path& root() const { return root_; }
  [[nodiscard]] const std::vector<std::string>& classes() const { return classes_; }

  [[nodiscard]] Listing filtered(const std::function<bool(std::int64_t)>& keep) const;
  /// The same files labelled by their classes' places in `classes`, however their accents are
  /// encoded. Throws UsageError, naming the classes that have files here and are not among those.
  [[nodiscard]] Listing relabelled(const std::vector<std::string>& classes) const;
  /// The classes that have files, in order. Names that differ only in how their accents are encoded
  /// are one class.
  [[nodiscard]] std::vector<std::string> classes_in_use() const;
  /// The indices of `count` files, spread over all, or of all if there are no more. Stored runs
  /// depend on the choice.
  [[nodiscard]] std::vector<std::int64_t> sample(std::int64_t count) const;
  /// Training and validation parts. The second has `valid_fraction` of each class, rounded, but
  /// never all of it: those files whose names hash lowest. Throws UsageError if it would be empty.
  [[nodiscard]] std::pair<Listing, Listing> split(double valid_fraction) const;

  /// Everything but the root, which may differ between nodes.
  [[nodiscard]] std::string encode() const;
  [[nodiscard]] static Listing decode(std::string_view encoded, Path root);
  /// A short digest of what `encode` holds.
  [[nodiscard]] std::string fingerprint() const;

 private:
  Path root_;
  std::vector<std::string> classes_;
  std::string names_;
  std::vector<std::size_t> name_ends_;
  std::vector<int> labels_;
};

}  // namespace lockstep::vision
