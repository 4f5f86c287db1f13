#pragma once
#include <string>
#include <string_view>

#include "vision/listing/unicode.h"

/// A class is named by its folder, whose name is any bytes, and is stored and shown as UTF-8.
namespace lockstep::vision {

/// Valid UTF-8, and different for each folder name: a byte that is not UTF-8 becomes `\xe9` or the
/// like, as does a backslash that would be taken for the start of that.
[[nodiscard]] std::string class_of_folder(std::string_view folder);
/// The inverse of class_of_folder.
[[nodiscard]] std::string folder_of_class(std::string_view name);

}  // namespace lockstep::vision
