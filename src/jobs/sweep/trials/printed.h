#pragma once
#include <optional>
#include <string>
#include <string_view>

/// What a trial's output tells.
namespace lockstep::sweep {

/// The number that `line` gives `name`: "name=1", "name: 1", "name 1", "'name': tensor(1.)" or
/// JSON. The name must stand alone, so "best_loss=1" says nothing of "loss". May be NaN.
[[nodiscard]] std::optional<double> printed_number(std::string_view line, std::string_view name);

/// `line` as a terminal leaves it: without colours, and without what a progress bar overwrote.
[[nodiscard]] std::string as_shown(std::string_view line);

/// Keeps the line of a program's output that best explains its failure: the last that names an
/// error, unless much has followed it, or else simply the last.
class ErrorLine {
 public:
  void add_line(std::string_view line);
  [[nodiscard]] const std::string& text() const { return error_.empty() ? last_ : error_; }

 private:
  std::string last_;
  std::string error_;
  int lines_since_error_ = 0;
};

}  // namespace lockstep::sweep
