#include "vision/listing/folder_scan.h"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <lockstep/error.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>
#include <set>
#include <system_error>

#include "base/hash.h"
#include "base/text.h"
#include "vision/listing/class_names.h"

namespace lockstep::vision {
namespace {

/// JPEG XL cannot be decoded. It is listed so that it is reported, not quietly lost.
constexpr auto kExtensions =
    std::to_array<std::string_view>({"jpg", "jpeg", "jpe", "jfif", "png", "webp", "bmp", "tif",
                                     "tiff", "ppm", "pgm", "heic", "heif", "avif", "gif", "jxl"});

/// Left by archivers, file servers and file systems.
constexpr auto kClutter = std::to_array<std::string_view>(
    {"__MACOSX", "@eaDir", "lost+found", "$RECYCLE.BIN", "System Volume Information"});

bool is_clutter(std::string_view name) {
  return name.starts_with('.') || std::ranges::count(kClutter, name) > 0;
}

bool is_image_name(std::string_view name) {
  const std::size_t dot = name.rfind('.');
  return dot != std::string_view::npos &&
         std::ranges::count(kExtensions, to_lower(name.substr(dot + 1))) > 0;
}

[[noreturn]] void throw_unreadable(const Path& path) {
  throw UsageError(
      fmt::format("cannot read {}: {}", path.string(), std::generic_category().message(errno)),
      "check the path and its permissions");
}

using FolderId = std::pair<dev_t, ino_t>;

std::optional<FolderId> id_of(const Path& folder) {
  struct stat status{};
  if (::stat(folder.c_str(), &status) != 0) return std::nullopt;
  return FolderId{status.st_dev, status.st_ino};
}

/// The folders that hold `folder`, up to the file system's root.
std::set<FolderId> ancestors_of(const Path& folder) {
  std::set<FolderId> ancestors;
  for (Path up = folder / "..";; up /= "..") {
    const std::optional<FolderId> id = id_of(up);
    if (!id || !ancestors.insert(*id).second) return ancestors;
  }
}

/// One folder's entries, sorted.
struct Entries {
  std::vector<std::string> folders;
  std::vector<std::string> images;
  std::vector<std::string> broken_links;  ///< Other than those named as images.
};

Entries read_entries(const Path& folder) {
  const std::unique_ptr<DIR, int (*)(DIR*)> directory(::opendir(folder.c_str()), ::closedir);
  if (!directory) throw_unreadable(folder);
  Entries entries;
  while (true) {
    errno = 0;
    const dirent* entry = ::readdir(directory.get());
    if (entry == nullptr && errno != 0) throw_file_error("list", folder);
    if (entry == nullptr) break;
    const std::string_view name = entry->d_name;
    if (is_clutter(name)) continue;
    // Asking about each file would take a cluster's metadata server hours.
    struct stat target{};
    const bool broken = (entry->d_type == DT_LNK || entry->d_type == DT_UNKNOWN) &&
                        ::fstatat(::dirfd(directory.get()), entry->d_name, &target, 0) != 0;
    if (entry->d_type == DT_DIR || S_ISDIR(target.st_mode)) {
      entries.folders.emplace_back(name);
    } else if (is_image_name(name)) {
      entries.images.emplace_back(name);
    } else if (broken) {
      entries.broken_links.emplace_back(name);
    }
  }
  for (auto* names : {&entries.folders, &entries.images, &entries.broken_links}) {
    std::ranges::sort(*names);
  }
  return entries;
}

std::string child_of(const std::string& place, const std::string& name) {
  return place.empty() || place.ends_with('/') ? place + name : place + '/' + name;
}

/// "a, b, c and 4 more".
std::string some_of(std::vector<std::string> names) {
  constexpr std::size_t kShown = 5;
  const std::size_t count = names.size();
  names.resize(std::min(count, kShown));
  return join(names, ", ") + (count > kShown ? fmt::format(" and {} more", count - kShown) : "");
}

class FolderScanner {
 public:
  explicit FolderScanner(Path root) : root_(std::move(root)) {}

  Entries read(const std::string& place) {
    Entries entries = read_entries(place.empty() ? root_ : root_ / place);
    places_.push_back(place);
    for (const std::string& name : entries.broken_links) {
      broken_links_.push_back((root_ / place / name).string());
    }
    return entries;
  }

  /// Adds the images beneath `top`, entering no folder twice and none of `barred`.
  void add_tree(const std::string& top, std::set<FolderId> barred, int label, Listing& listing) {
    std::set<std::string> waiting{top};  // In order of path, as torchvision has them.
    while (!waiting.empty()) {
      const std::string place = std::move(waiting.extract(waiting.begin()).value());
      const std::optional<FolderId> id = id_of(root_ / place);
      if (id && !barred.insert(*id).second) continue;
      const Entries entries = read(place);
      for (const std::string& name : entries.images) listing.add(child_of(place, name), label);
      for (const std::string& name : entries.folders) waiting.insert(child_of(place, name));
    }
  }

  void note_place(const std::string& place) { places_.push_back(place); }

  FolderScan finish(Listing listing, std::vector<std::string> warnings) {
    if (!broken_links_.empty())
      warnings.push_back("broken links ignored: " + some_of(broken_links_));
    return {std::move(listing), std::move(warnings), std::move(places_)};
  }

 private:
  Path root_;
  std::vector<std::string> places_;
  std::vector<std::string> broken_links_;
};

/// Whether the one folder among `entries` holds the class folders, rather than being a class.
bool is_wrapped(const Path& folder, const Entries& entries,
                const std::vector<std::string>& classes) {
  if (entries.folders.size() != 1 ||
      std::ranges::count(classes, composed(entries.folders.front()), composed) > 0) {
    return false;
  }
  const Entries inner = read_entries(folder / entries.folders.front());
  return inner.images.empty() && !inner.folders.empty();
}

}  // namespace

FolderScan scan_class_folders(const Path& root, const std::vector<std::string>& classes) {
  constexpr int kMaxWrappers = 8;
  FolderScanner scanner(root);
  std::string top;
  Entries entries = scanner.read(top);
  for (int i = 0; i < kMaxWrappers && is_wrapped(root / top, entries, classes); ++i) {
    top = child_of(top, entries.folders.front());
    entries = scanner.read(top);
  }

  Listing listing(root, entries.folders);
  std::set<FolderId> barred = ancestors_of(root / top);
  if (const std::optional<FolderId> id = id_of(root / top)) barred.insert(*id);
  std::vector<std::string> empty;
  for (int label = 0; label < std::ssize(entries.folders); ++label) {
    const std::int64_t before = listing.size();
    scanner.add_tree(child_of(top, entries.folders[label]), barred, label, listing);
    if (listing.size() == before) empty.push_back(entries.folders[label]);
  }

  const std::string loose = count_of(std::ssize(entries.images), "image");
  if (listing.size() == 0) {
    throw UsageError(
        fmt::format("{} has no class folders with images{}", root.string(),
                    entries.images.empty() ? "" : fmt::format(", only {} of no class", loose)),
        fmt::format("give each class a folder of its own:\n         {}\n         {}",
                    (root / "cat/001.jpg").string(), (root / "dog/002.jpg").string()));
  }
  std::vector<std::string> warnings;
  if (!entries.images.empty()) {
    warnings.push_back(fmt::format("{} has {} outside its class folders, ignored: {}",
                                   root.string(), loose, some_of(entries.images)));
  }
  if (!empty.empty() && classes.empty()) {
    warnings.push_back(fmt::format("in {}, folders without images are not classes: {}",
                                   root.string(), some_of(empty)));
  }
  return scanner.finish(listing.relabelled(classes.empty() ? listing.classes_in_use() : classes),
                        std::move(warnings));
}

FolderScan scan_paths(const std::vector<Path>& paths) {
  if (paths.empty()) throw UsageError("no images were given", "name image files or folders");
  Listing listing;
  FolderScanner scanner(listing.root());
  for (const Path& path : paths) {
    struct stat status{};
    if (::stat(path.c_str(), &status) != 0) throw_unreadable(path);
    if (!S_ISDIR(status.st_mode)) {
      listing.add(path.string(), kNoLabel);
      scanner.note_place(path.string());
      continue;
    }
    const std::int64_t before = listing.size();
    scanner.add_tree(path.string(), ancestors_of(path), kNoLabel, listing);
    if (listing.size() > before) continue;
    throw UsageError(fmt::format("there are no images in {}", path.string()),
                     "check the path, and that their names end in .jpg, .png or the like");
  }
  return scanner.finish(std::move(listing), {});
}

std::string stamp_of(const Path& root, const std::vector<std::string>& places) {
  Sha256 hash;
  for (const std::string& place : places) {
    struct stat status{};
    const int outcome = ::stat((root / place).c_str(), &status);
    hash.update(fmt::format("{} {} {} {}.{} {}.{};", outcome, status.st_ino, status.st_size,
                            status.st_mtim.tv_sec, status.st_mtim.tv_nsec, status.st_ctim.tv_sec,
                            status.st_ctim.tv_nsec));
  }
  return hash.hex();
}

}  // namespace lockstep::vision
