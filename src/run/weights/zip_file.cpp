#include "run/weights/zip_file.h"

#include <fmt/format.h>
#include <lockstep/error.h>
#include <zip.h>

#include <cerrno>
#include <exception>
#include <tuple>

#include "base/malformed.h"
#include "base/utf8.h"

namespace lockstep {
namespace {

/// libzip's output. libzip goes back to complete an entry's header once it has written the data,
/// and a sink cannot, so each entry is held until libzip returns to its end.
class ZipOutput {
 public:
  explicit ZipOutput(const ByteSink& sink) : sink_(sink) { zip_error_init(&error_); }

  /// A zip_source_callback.
  static zip_int64_t call(void* self, void* data, zip_uint64_t size, zip_source_cmd_t command) {
    auto& output = *static_cast<ZipOutput*>(self);
    try {
      return output.obey(command, data, size);
    } catch (...) {  // No exception may pass through C.
      output.failure_ = std::current_exception();
      return output.fail(ZIP_ER_WRITE, EIO);
    }
  }

  void rethrow_failure() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  zip_int64_t obey(zip_source_cmd_t command, void* data, zip_uint64_t size) {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_WRITABLE;
      case ZIP_SOURCE_STAT:
        return fail(ZIP_ER_READ, ENOENT);  // There is no earlier archive to extend.
      case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&error_, data, size);
      case ZIP_SOURCE_WRITE:
        held_.replace(position_ - sent_, size, static_cast<const char*>(data), size);
        position_ += size;
        return static_cast<zip_int64_t>(size);
      case ZIP_SOURCE_TELL_WRITE:
        return static_cast<zip_int64_t>(position_);
      case ZIP_SOURCE_SEEK_WRITE:
        return seek(data, size);
      case ZIP_SOURCE_COMMIT_WRITE:
        flush();
        return 0;
      default:
        return 0;
    }
  }

  zip_int64_t seek(void* data, zip_uint64_t size) {
    const zip_uint64_t end = sent_ + held_.size();
    const zip_int64_t target = zip_source_seek_compute_offset(position_, end, data, size, &error_);
    if (std::cmp_less(target, sent_)) return fail(ZIP_ER_SEEK, ESPIPE);
    if (position_ < end && std::cmp_equal(target, end)) flush();
    position_ = static_cast<zip_uint64_t>(target);
    return 0;
  }

  void flush() {
    sink_(held_);
    sent_ += held_.size();
    held_.clear();
  }

  zip_int64_t fail(int zip_code, int system_code) {
    zip_error_set(&error_, zip_code, system_code);
    return -1;
  }

  const ByteSink& sink_;
  std::string held_;
  zip_uint64_t sent_ = 0;
  zip_uint64_t position_ = 0;
  zip_error_t error_{};
  std::exception_ptr failure_;
};

/// Adds an entry that will start at `offset`, and advances that. False if libzip fails.
bool add_aligned(zip_t* archive, const std::string& name, std::string_view bytes,
                 std::uint64_t& offset) {
  constexpr std::uint64_t kAlignment = 64;
  constexpr std::uint64_t kHeaderBytes = 34;  // With the padding field's own tag and size.
  constexpr std::uint64_t kZip64FieldBytes = 20;
  constexpr zip_uint16_t kPaddingTag = 0x4246;  // "FB", as PyTorch has it.
  constexpr zip_uint16_t kFirstOf1980 = 0x21;
  offset += kHeaderBytes + name.size() + (bytes.size() >= ZIP_UINT32_MAX ? kZip64FieldBytes : 0);
  const std::vector<zip_uint8_t> padding(kAlignment - (offset % kAlignment), 'Z');
  offset += padding.size() + bytes.size();

  zip_source_t* const source = zip_source_buffer(archive, bytes.data(), bytes.size(), 0);
  const zip_int64_t added = source == nullptr ? -1 : zip_file_add(archive, name.c_str(), source, 0);
  if (added < 0) {
    zip_source_free(source);
    return false;
  }
  const auto index = static_cast<zip_uint64_t>(added);
  return zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0 &&
         zip_file_set_dostime(archive, index, 0, kFirstOf1980, 0) == 0 &&
         zip_file_extra_field_set(archive, index, kPaddingTag, ZIP_EXTRA_FIELD_NEW, padding.data(),
                                  static_cast<zip_uint16_t>(padding.size()), ZIP_FL_LOCAL) == 0;
}

[[noreturn]] void throw_unopened_zip(int code) {
  // libzip 1.10 and later have a code of their own for a file that starts well and has no end.
  constexpr int kTruncated = 35;
  if (code == ZIP_ER_NOZIP || code == kTruncated) {
    throw Malformed("it is cut short, with no ZIP directory at its end");
  }
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string reason = zip_error_strerror(&error);
  zip_error_fini(&error);
  throw Malformed(fmt::format("its ZIP structure cannot be read ({})", reason));
}

}  // namespace

ZipReader::ZipReader(const Path& file) : archive_(nullptr, zip_discard) {
  int code = 0;
  archive_.reset(zip_open(file.c_str(), ZIP_RDONLY, &code));
  if (!archive_) throw_unopened_zip(code);
  const auto count = static_cast<zip_uint64_t>(zip_get_num_entries(archive_.get(), 0));
  for (zip_uint64_t index = 0; index < count; ++index) {
    zip_stat_t found;
    if (zip_stat_index(archive_.get(), index, ZIP_FL_ENC_RAW, &found) != 0) {
      throw_unopened_zip(zip_error_code_zip(zip_get_error(archive_.get())));
    }
    // torch.serialization.set_crc32_options(False) leaves a zero.
    const bool is_whole = found.comp_method == ZIP_CM_STORE && found.comp_size == found.size;
    const Entry entry{index, found.size, found.comp_size, found.crc != 0 || !is_whole};
    if (!entries_.emplace(found.name, entry).second) {
      throw Malformed(fmt::format("it holds {} twice", printable(found.name)));
    }
  }
}

std::string ZipReader::read(const std::string& name) {
  const Entry& entry = entries_.at(name);
  const auto damage = [&](std::string_view problem) {
    return Malformed(fmt::format("its record {} {}", printable(name), problem));
  };
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(
      zip_fopen_index(archive_.get(), entry.index, 0), zip_fclose);
  if (!file) throw damage(fmt::format("cannot be unpacked ({})", zip_strerror(archive_.get())));

  // libzip compares the checksum only when it is asked for a byte past the end.
  std::string bytes(entry.size + 1, '\0');
  std::uint64_t size = 0;
  zip_int64_t got = 1;
  while (got > 0 && size < bytes.size()) {
    got = zip_fread(file.get(), &bytes[size], bytes.size() - size);
    if (got > 0) size += static_cast<std::uint64_t>(got);
  }
  if (got < 0 && zip_error_code_zip(zip_file_get_error(file.get())) == ZIP_ER_CRC) {
    if (entry.has_checksum) throw damage("does not match its checksum");
  } else if (got < 0 || size != entry.size) {
    throw damage("is broken");
  }
  bytes.pop_back();
  return bytes;
}

void stream_zip(const ZipContents& contents, const ByteSink& sink) {
  ZipOutput output(sink);
  zip_source_t* const source = zip_source_function_create(ZipOutput::call, &output, nullptr);
  ZipHandle archive(zip_open_from_source(source, ZIP_CREATE, nullptr), zip_discard);
  if (!archive) {
    zip_source_free(source);
    throw std::bad_alloc();
  }
  std::uint64_t offset = 0;
  bool is_well = true;
  for (const auto& [name, bytes] : contents) {
    is_well = is_well && add_aligned(archive.get(), name, bytes, offset);
  }
  if (is_well && zip_close(archive.get()) == 0) {
    std::ignore = archive.release();  // Closing has freed it.
    return;
  }
  output.rethrow_failure();
  throw Error(fmt::format("libzip cannot write the archive: {}", zip_strerror(archive.get())),
              "export to safetensors");
}

}  // namespace lockstep
