#include "cluster/launchers/host_list.h"

#include <algorithm>
#include <stdexcept>
#include <string_view>

#include "base/text.h"

namespace lockstep {
namespace {

constexpr std::size_t kLongestName = 255;

using Malformed = std::invalid_argument;

void check_host_count(std::int64_t count) {
  if (count > kMaxHosts) throw Malformed("it has more than " + count_of(kMaxHosts, "host"));
}

std::int64_t parse_digits(std::string_view text) {
  constexpr std::size_t kMostDigits = 18;
  const auto number = parse_int(text);
  if (!number || text.size() > kMostDigits ||
      text.find_first_not_of("0123456789") != std::string_view::npos) {
    throw Malformed("'" + std::string(text.substr(0, 40)) + "' is not a number");
  }
  return *number;
}

/// "08-10,12" is 08, 09, 10, 12: a range's first number sets the width.
std::vector<std::string> expand_bracket(std::string_view inside) {
  if (inside.empty()) throw Malformed("a bracket is empty");
  std::vector<std::string> numbers;
  for (const std::string& range : split(inside, ',')) {
    const auto dash = range.find('-');
    const std::string first = range.substr(0, dash);
    const std::int64_t low = parse_digits(first);
    const std::int64_t high =
        dash == std::string::npos ? low : parse_digits(range.substr(dash + 1));
    if (high < low) throw Malformed("the range " + range + " runs backwards");
    check_host_count(std::ssize(numbers) + high - low + 1);
    for (std::int64_t number = low; number <= high; ++number) {
      std::string digits = std::to_string(number);
      digits.insert(0, first.size() - std::min(first.size(), digits.size()), '0');
      numbers.push_back(std::move(digits));
    }
  }
  return numbers;
}

/// Each of `names` followed by each of `endings`.
std::vector<std::string> extend(const std::vector<std::string>& names,
                                const std::vector<std::string>& endings) {
  check_host_count(std::ssize(names) * std::ssize(endings));
  std::vector<std::string> longer;
  for (const std::string& name : names) {
    for (const std::string& ending : endings) {
      if (name.size() + ending.size() > kLongestName) throw Malformed("a name is too long");
      longer.push_back(name + ending);
    }
  }
  return longer;
}

/// Expands the item at the start of `text`, and leaves `text` at the separator after it.
std::vector<std::string> take_item(std::string_view& text) {
  std::vector<std::string> names{""};
  while (true) {
    const std::string plain(text.substr(0, text.find_first_of("[], \t\r\n")));
    text.remove_prefix(plain.size());
    if (!plain.empty()) names = extend(names, {plain});
    if (text.starts_with(']')) throw Malformed("a ']' has no '['");
    if (!text.starts_with('[')) return names;
    const auto close = text.find_first_of("[]", 1);
    if (close == std::string_view::npos || text[close] == '[') {
      throw Malformed("a '[' is not closed");
    }
    names = extend(names, expand_bracket(text.substr(1, close - 1)));
    text.remove_prefix(close + 1);
  }
}

std::vector<std::string> expand_hosts(std::string_view text) {
  std::vector<std::string> hosts;
  while (!text.empty()) {
    for (std::string& name : take_item(text)) {
      if (!name.empty()) hosts.push_back(std::move(name));
    }
    check_host_count(std::ssize(hosts));
    if (!text.empty()) text.remove_prefix(1);
  }
  if (hosts.empty()) throw Malformed("it names no host");
  return hosts;
}

std::vector<int> expand_counts(std::string_view text) {
  std::vector<int> counts;
  for (const std::string& part : split(text, ',')) {
    std::string_view item = trim(part);
    std::int64_t repeats = 1;
    if (const auto open = item.find("(x"); open != std::string_view::npos && item.ends_with(')')) {
      repeats = parse_digits(item.substr(open + 2, item.size() - open - 3));
      item = item.substr(0, open);
    }
    const std::int64_t count = parse_digits(item);
    if (count > kMaxRanks || repeats == 0) throw Malformed("'" + part + "' is out of range");
    check_host_count(std::ssize(counts) + repeats);
    counts.insert(counts.end(), static_cast<std::size_t>(repeats), static_cast<int>(count));
  }
  return counts;
}

}  // namespace

std::vector<std::string> read_host_list(Variables& vars, const std::string& name) {
  if (!vars.has(name)) return {};
  try {
    return expand_hosts(vars.text(name));
  } catch (const Malformed& fault) {
    vars.refuse(name, std::string("is not a usable host list: ") + fault.what());
  }
}

std::vector<int> read_counts_per_node(Variables& vars, const std::string& name) {
  try {
    return expand_counts(vars.text(name));
  } catch (const Malformed& fault) {
    vars.refuse(name, std::string("is not a list of counts such as 2(x3),1: ") + fault.what());
  }
}

}  // namespace lockstep
