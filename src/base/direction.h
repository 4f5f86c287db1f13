#pragma once
#include <optional>
#include <string>
#include <string_view>

namespace lockstep {

/// True for a name such as "val_f1" or "mAP@50", false for one such as "dice_loss" or "top1_error",
/// and nothing for one that does not tell. Only whole words count.
[[nodiscard]] std::optional<bool> name_says_higher_is_better(std::string_view metric);

/// Whether a larger `metric` is better under `mode`: "min", "max", or "auto" to go by its name.
/// Throws UsageError for another mode, or a name that does not tell. Its remedy names `setting`,
/// the flag or field that holds the mode.
[[nodiscard]] bool higher_is_better(const std::string& metric, const std::string& mode,
                                    std::string_view setting = "its mode");

}  // namespace lockstep
