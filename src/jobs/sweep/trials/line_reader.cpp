#include "jobs/sweep/trials/line_reader.h"

namespace lockstep::sweep {

void LineReader::read(const TextSink& on_line) {
  constexpr std::size_t kLongestLine = std::size_t{1} << 20U;
  follower_.read_new([&](std::string_view bytes) {
    for (auto at = bytes.find('\n'); at != std::string_view::npos; at = bytes.find('\n')) {
      on_line(unfinished_.append(bytes.substr(0, at)));
      unfinished_.clear();
      bytes.remove_prefix(at + 1);
    }
    unfinished_.append(bytes);
    if (unfinished_.size() > kLongestLine) unfinished_.erase(0, unfinished_.size() - kLongestLine);
  });
}

void LineReader::read_to_end(const TextSink& on_line) {
  read(on_line);
  if (!unfinished_.empty()) on_line(std::exchange(unfinished_, {}));
}

}  // namespace lockstep::sweep
