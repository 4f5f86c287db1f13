#include "base/net/secret_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <chrono>

#include "base/hash.h"

// A file holds its own name and then the secret. Someone who can write to the directory could
// otherwise pass off another of the user's files, whose text they know, by renaming it.
namespace lockstep {
namespace {

constexpr std::string_view kSecretPrefix = ".lockstep-secret-";
constexpr std::size_t kNameLength = 32;
constexpr std::size_t kSecretLength = 64;

Path secret_path(const Path& directory, const std::string& name) {
  return directory / std::string(kSecretPrefix).append(name);
}

/// Some file systems, such as mounted buckets, ignore the mode that a file was made with.
bool is_private(const UniqueFd& file) {
  struct stat status{};
  return file && ::fstat(file.get(), &status) == 0 && S_ISREG(status.st_mode) &&
         status.st_uid == ::geteuid() && (status.st_mode & (S_IRWXG | S_IRWXO)) == 0;
}

/// A listener that is killed while it waits leaves its file behind.
void remove_old_secrets(const Path& directory) {
  const auto cutoff = std::filesystem::file_time_type::clock::now() - std::chrono::days(7);
  std::error_code error;
  for (std::filesystem::directory_iterator entry(directory, error), end; !error && entry != end;
       entry.increment(error)) {
    if (!entry->path().filename().string().starts_with(kSecretPrefix)) continue;
    if (entry->last_write_time(error) < cutoff && !error) ::unlink(entry->path().c_str());
  }
}

}  // namespace

SecretFile::SecretFile(const std::vector<Path>& directories)
    : name_(random_hex(kNameLength / 2)), secret_(random_hex(kSecretLength / 2)) {
  for (const Path& directory : directories) write_copy(directory);
}

SecretFile::~SecretFile() {
  for (const Path& file : files_) ::unlink(file.c_str());
}

void SecretFile::write_copy(const Path& directory) {
  remove_old_secrets(directory);
  const Path path = secret_path(directory, name_);
  const UniqueFd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file) return;
  files_.push_back(path);
  if (!is_private(file)) return;
  const std::string text = name_ + secret_;
  // If the disk is full, peers find a short file and try the next directory.
  [[maybe_unused]] const auto written = ::write(file.get(), text.data(), text.size());
}

std::string read_secret(const std::vector<Path>& directories, const std::string& name) {
  if (name.size() != kNameLength || name.find_first_not_of("0123456789abcdef") != name.npos) {
    return {};
  }
  for (const Path& directory : directories) {
    // Opening its parents makes NFS forget that the directory was missing a moment ago.
    Path parent = ".";
    for (const Path& part : directory) {
      const UniqueFd refresh(::open(parent.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
      parent /= part;
    }
    const UniqueFd file(::open(secret_path(directory, name).c_str(),
                               O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    std::string text(kNameLength + kSecretLength, '\0');
    if (is_private(file) && ::read(file.get(), text.data(), text.size()) == std::ssize(text) &&
        text.starts_with(name)) {
      return text.substr(kNameLength);
    }
  }
  return {};
}

}  // namespace lockstep
