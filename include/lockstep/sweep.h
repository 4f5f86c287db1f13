#pragma once
#include <lockstep/flags.h>

#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

namespace lockstep {

/// Lets a program search over its own flags and the Trainer's: `PROGRAM sweep` then takes the flags
/// of `lockstep sweep`. Started in any other way, the program trains once, as it always did.
///
///     lockstep::Sweep sweep(flags, "val_loss");
///     sweep.tune("drop-prob", {0.2, 0.5}).tune("learning-rate", "1e-4..1e-1:log:4");
///     if (const auto status = sweep.run_if_asked(argc, argv)) return *status;
class Sweep {
 public:
  /// `flags` must outlive this object. `mode` says whether the "min" or the "max" of `metric` is
  /// best; "auto" goes by its name, and refuses one that does not tell.
  Sweep(Flags& flags, std::string metric, std::string mode = "auto");

  /// Marks a flag as tunable; no other varies. `values` are written as for --param: "A,B,C" or
  /// "LOW..HIGH[:log][:POINTS]".
  Sweep& tune(std::string flag, std::string values);
  Sweep& tune(std::string flag, std::initializer_list<double> values);
  Sweep& tune(std::string flag, std::initializer_list<const char*> values);

  /// If the first argument is "sweep", checks every trial's values against their flags, runs the
  /// sweep and returns its exit status, having printed any error. Otherwise returns nothing.
  [[nodiscard]] std::optional<int> run_if_asked(int argc, char** argv) const;

 private:
  struct Tunable {
    std::string flag;
    std::optional<std::string> text;
    std::vector<std::string> list;
  };

  Flags* flags_;
  std::string metric_;
  std::string mode_;
  std::vector<Tunable> tunables_;
};

}  // namespace lockstep
