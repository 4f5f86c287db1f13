#pragma once
#include <string>
#include <string_view>

/// A class is named by its folder, whose name is any bytes, and is stored and shown as UTF-8.
namespace lockstep::image {

/// Unicode's NFC, in which "é" is the same whether it was written as one character or, as macOS
/// does, as two. A name that is not UTF-8 is returned as it is.
[[nodiscard]] std::string composed(const std::string& name);

/// Valid UTF-8, and different for each folder name: a byte that is not UTF-8 becomes `\xe9` or the
/// like, as does a backslash that would be taken for the start of that.
[[nodiscard]] std::string class_of_folder(std::string_view folder);
/// The inverse of class_of_folder.
[[nodiscard]] std::string folder_of_class(std::string_view name);

}  // namespace lockstep::image
