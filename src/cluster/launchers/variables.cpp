#include "cluster/launchers/variables.h"

#include <lockstep/error.h>

#include <algorithm>

#include "base/text.h"

namespace lockstep {
namespace {

std::optional<int> narrow(std::optional<std::int64_t> number) {
  if (!number) return std::nullopt;
  return static_cast<int>(*number);
}

}  // namespace

bool Variables::has(const std::string& name) const { return !trim(variable(*env_, name)).empty(); }

std::string Variables::first_set(std::initializer_list<const char*> names) const {
  const auto* found = std::ranges::find_if(names, [&](const char* name) { return has(name); });
  return found == names.end() ? *names.begin() : *found;
}

std::string Variables::show(const std::string& name) const {
  constexpr std::size_t kLongest = 200;
  const std::string value(trim(variable(*env_, name)));
  return name + "=" + (value.size() > kLongest ? value.substr(0, kLongest) + "..." : value);
}

std::string Variables::text(const std::string& name) {
  std::string value(trim(variable(*env_, name)));
  if (!value.empty()) used_[name] = value;
  return value;
}

std::optional<std::int64_t> Variables::integer(const std::string& name, std::int64_t low,
                                               std::int64_t high) {
  if (!has(name)) return std::nullopt;
  const auto number = parse_int(text(name));
  if (!number || *number < low || *number > high) {
    refuse(name,
           "is not a whole number from " + std::to_string(low) + " to " + std::to_string(high));
  }
  return number;
}

std::optional<int> Variables::count(const std::string& name) {
  return narrow(integer(name, 1, kMaxRanks));
}

std::optional<int> Variables::index(const std::string& name, const std::string& count_name) {
  const auto position = narrow(integer(name, 0, kMaxRanks - 1));
  const auto limit = count(count_name);
  if (position && limit && *position >= *limit) {
    refuse(name, "must be below " + show(count_name) + ", since it counts from 0");
  }
  return position;
}

std::optional<int> Variables::port(const std::string& name) {
  return narrow(integer(name, 1, 65535));
}

std::optional<std::string> Variables::host(const std::string& name) {
  if (!has(name)) return std::nullopt;
  std::string value = text(name);
  if (value.starts_with('[') && value.ends_with(']')) value = value.substr(1, value.size() - 2);
  if (value.empty() || value.find_first_of(" \t\r\n,/[]\"'$") != std::string::npos ||
      std::ranges::count(value, ':') == 1) {
    refuse(name, "is not the name or address of one host, without a port");
  }
  return value;
}

void Variables::refuse(const std::string& name, const std::string& complaint) const {
  throw UsageError(show(name) + " " + complaint,
                   "correct or unset the variable, or pass --launcher none to ignore the launcher");
}

}  // namespace lockstep
