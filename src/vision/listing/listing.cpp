#include "vision/listing/listing.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/hash.h"
#include "base/text.h"
#include "vision/images/codecs/fields.h"
#include "vision/listing/class_names.h"

namespace lockstep::vision {
namespace {

/// Of the file's own name, so that moving folders about moves no file across a split.
/// Stored runs depend on these values.
std::uint64_t split_key(std::string_view name) {
  std::uint64_t key = 0;
  for (const char byte : name.substr(name.rfind('/') + 1)) {
    key = mix_bits(key + static_cast<std::uint8_t>(byte));
  }
  return key;
}

}  // namespace

void Listing::add(std::string_view name, int label) {
  name_ends_.push_back(names_.append(name).size());
  labels_.push_back(label);
}

std::string_view Listing::name(std::int64_t index) const {
  const std::size_t end = name_ends_.at(index);
  const std::size_t begin = index == 0 ? 0 : name_ends_[index - 1];
  return std::string_view(names_).substr(begin, end - begin);
}

Listing Listing::filtered(const std::function<bool(std::int64_t)>& keep) const {
  Listing kept(root_, classes_);
  for (std::int64_t i = 0; i < size(); ++i) {
    if (keep(i)) kept.add(name(i), label(i));
  }
  return kept;
}

std::vector<std::string> Listing::classes_in_use() const {
  std::vector<bool> used(classes_.size());
  for (const int label : labels_) {
    if (label != kNoLabel) used[label] = true;
  }
  std::vector<std::string> names;
  std::map<std::string, std::size_t> places;
  for (std::size_t i = 0; i < used.size(); ++i) {
    if (!used[i]) continue;
    const auto [place, is_new] = places.emplace(composed(classes_[i]), names.size());
    if (is_new) {
      names.push_back(classes_[i]);
    } else {
      names[place->second] = place->first;
    }
  }
  return names;
}

std::vector<std::int64_t> Listing::sample(std::int64_t count) const {
  std::vector<std::int64_t> indices(std::min(count, size()));
  for (std::int64_t i = 0; i < std::ssize(indices); ++i) {
    const std::int64_t begin = size() * i / std::ssize(indices);
    const std::int64_t end = size() * (i + 1) / std::ssize(indices);
    indices[i] = begin + static_cast<std::int64_t>(mix_bits(i) % (end - begin));
  }
  return indices;
}

Listing Listing::relabelled(const std::vector<std::string>& classes) const {
  std::map<std::string, int> places;
  for (int i = 0; i < std::ssize(classes); ++i) places.emplace(composed(classes[i]), i);
  std::vector<std::string> unknown = classes_in_use();
  std::erase_if(unknown, [&](const std::string& name) { return places.contains(composed(name)); });
  if (!unknown.empty()) {
    const std::optional<std::string> near = closest_word(unknown.front(), classes);
    const std::size_t count = unknown.size();
    unknown.resize(std::min<std::size_t>(count, 10));
    std::ranges::transform(unknown, unknown.begin(), class_of_folder);
    throw UsageError(
        fmt::format("{} has {} that the training images lack: '{}'{}", root_.string(),
                    count == 1 ? "a class" : fmt::format("{} classes", count),
                    join(unknown, "', '"), count > unknown.size() ? ", ..." : ""),
        "give each class folder the same name in both sets, or remove it" +
            (near && near->size() > 2 ? fmt::format("; is '{}' meant?", class_of_folder(*near))
                                      : ""));
  }
  std::vector<int> new_labels(classes_.size(), kNoLabel);
  for (std::size_t i = 0; i < classes_.size(); ++i) {
    const auto place = places.find(composed(classes_[i]));
    if (place != places.end()) new_labels[i] = place->second;
  }
  Listing result = *this;
  result.classes_ = classes;
  for (int& label : result.labels_) {
    if (label != kNoLabel) label = new_labels[label];
  }
  return result;
}

std::pair<Listing, Listing> Listing::split(double valid_fraction) const {
  if (std::isnan(valid_fraction) || valid_fraction <= 0 || valid_fraction >= 1) {
    throw UsageError(fmt::format("the validation fraction is {}", valid_fraction),
                     "give a number between 0 and 1, such as 0.2");
  }
  std::map<int, std::vector<std::pair<std::uint64_t, std::int64_t>>> keys_by_class;
  for (std::int64_t i = 0; i < size(); ++i)
    keys_by_class[label(i)].emplace_back(split_key(name(i)), i);
  std::vector<bool> held_out(size());
  for (auto& [label, keys] : keys_by_class) {
    std::ranges::sort(keys);
    const auto wanted = std::llround(valid_fraction * static_cast<double>(keys.size()));
    keys.resize(std::min<std::size_t>(wanted, keys.size() - 1));
    for (const auto& [key, index] : keys) held_out[index] = true;
  }
  Listing validation = filtered([&](std::int64_t i) { return held_out[i]; });
  if (validation.size() == 0) {
    throw UsageError(
        fmt::format("a fraction of {} of each class leaves none of the {} to validate on",
                    valid_fraction, count_of(size(), "image")),
        "give a larger fraction, or more images");
  }
  return {filtered([&](std::int64_t i) { return !held_out[i]; }), std::move(validation)};
}

std::string Listing::encode() const {
  std::string encoded;
  encoded.reserve(names_.size() + 8 * labels_.size());
  put_number(encoded, std::ssize(classes_));
  for (const std::string& name : classes_) put_field(encoded, name);
  for (std::int64_t i = 0; i < size(); ++i) {
    put_number(encoded, label(i));
    put_field(encoded, name(i));
  }
  return encoded;
}

Listing Listing::decode(std::string_view encoded, Path root) {
  std::vector<std::string> classes(take_number(encoded));
  for (std::string& name : classes) name = take_field(encoded);
  Listing listing(std::move(root), std::move(classes));
  while (!encoded.empty()) {
    const auto label = static_cast<int>(take_number(encoded));
    listing.add(take_field(encoded), label);
  }
  return listing;
}

std::string Listing::fingerprint() const { return sha256_hex(encode()).substr(0, 16); }

}  // namespace lockstep::vision
