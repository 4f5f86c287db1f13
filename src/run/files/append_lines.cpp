#include "run/files/append_lines.h"

#include <fcntl.h>

namespace lockstep {

void append_lines(const Path& file, std::string_view lines, std::string_view header) {
  const UniqueFd fd = open_file(file, O_RDWR | O_CREAT | O_APPEND);
  const off_t size = ::lseek(fd.get(), 0, SEEK_END);
  std::string text(size == 0 ? header : "");
  char last = '\n';
  if (size > 0 && ::pread(fd.get(), &last, 1, size - 1) == 1 && last != '\n') text = "\n";
  write_all(fd.get(), text.append(lines), file);
}

}  // namespace lockstep
