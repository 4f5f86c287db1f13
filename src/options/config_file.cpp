#include "options/config_file.h"

#include <fmt/format.h>
#include <lockstep/error.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <map>
#include <sstream>
#include <utility>

#include "base/text.h"
#include "base/utf8.h"
#include "options/values.h"

namespace lockstep::options {
namespace {

constexpr const char* kShape = "write one 'name: value' a line, with the names that --help lists";
constexpr const char* kFlat = "a config file is flat: move nested settings to the top level";
constexpr const char* kSaveAsText = "give a YAML or JSON file, saved as UTF-8";

/// Notes whether a document holds anything, and where it starts.
struct DocumentProbe final : YAML::EventHandler {
  using Mark = const YAML::Mark&;
  using Text = const std::string&;
  using Anchor = YAML::anchor_t;
  using Style = YAML::EmitterStyle::value;

  void OnDocumentStart(Mark mark) override { start = mark; }
  void OnDocumentEnd() override {}
  void OnNull(Mark /*mark*/, Anchor /*anchor*/) override {}
  void OnAlias(Mark /*mark*/, Anchor /*anchor*/) override {}
  void OnScalar(Mark /*mark*/, Text /*tag*/, Anchor /*anchor*/, Text /*text*/) override {
    empty = false;
  }
  void OnSequenceStart(Mark /*mark*/, Text /*tag*/, Anchor /*anchor*/, Style /*style*/) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(Mark /*mark*/, Text /*tag*/, Anchor /*anchor*/, Style /*style*/) override {}
  void OnMapEnd() override {}

  YAML::Mark start;
  bool empty = true;
};

/// yaml-cpp takes a quote that is never closed for closed if a line break ends the file. So parse
/// it with more text after that: these bytes are whole characters in every encoding.
bool ends_within_quotes(const std::string& bytes) {
  try {
    (void)YAML::Load(bytes + "####");
    return false;
  } catch (const YAML::Exception& error) {
    return error.msg == YAML::ErrorMsg::EOF_IN_SCALAR;
  }
}

class ConfigReader {
 public:
  ConfigReader(const Path& file, std::vector<std::string> may_nest)
      : file_(file.string()), may_nest_(std::move(may_nest)) {}

  std::vector<ConfigEntry> read(const std::string& bytes) {
    const YAML::Node root = load(bytes);
    if (root.IsNull()) return {};
    if (!root.IsMap()) {
      if (root.IsScalar()) (void)text_of(root);  // It may name a more exact cause.
      refuse(root.Mark(), "expected a name and its value", kShape);
    }
    std::vector<ConfigEntry> entries;
    KeyLines seen;
    for (const auto& pair : root) {
      ConfigEntry entry{.key = text_of(pair.first), .line = pair.first.Mark().line + 1};
      note_key(seen, canonical_name(entry.key), pair.first);
      read_value(pair.first, pair.second, entry);
      entries.push_back(std::move(entry));
    }
    if (ends_within_quotes(bytes)) refuse(last_text_, "a quote is never closed", "close it");
    return entries;
  }

 private:
  using KeyLines = std::map<std::string, int>;

  [[noreturn]] void refuse(const YAML::Mark& mark, const std::string& cause,
                           const std::string& remedy) const {
    throw UsageError(fmt::format("{}:{}: {}", file_, mark.line + 1, cause), remedy);
  }

  [[nodiscard]] YAML::Node load(const std::string& bytes) const {
    try {
      refuse_later_documents(bytes);
      return YAML::Load(bytes);
    } catch (const YAML::Exception& error) {
      refuse_syntax(error, bytes);
    }
  }

  [[noreturn]] void refuse_syntax(const YAML::Exception& error, const std::string& bytes) const {
    if (error.msg == YAML::ErrorMsg::BAD_FILE) refuse(error.mark, "it is nested too deep", kFlat);
    if (error.msg.starts_with(YAML::ErrorMsg::INVALID_UNICODE)) {
      refuse(error.mark, "an escape from \\ud800 to \\udfff is not a character",
             "write the character itself; in Python, give json.dump ensure_ascii=False");
    }
    if (bytes.find("\xC2\xA0") != std::string::npos) {
      refuse(error.mark, "not valid YAML or JSON, and the file has no-break spaces (U+00A0)",
             "replace them with plain spaces");
    }
    if (bytes.find('\r') != std::string::npos && bytes.find('\n') == std::string::npos) {
      refuse(error.mark, "its lines end with a carriage return alone",
             "save it with Unix or Windows line ends");
    }
    refuse(error.mark, "not valid YAML or JSON: " + printable(error.msg),
           "check the indentation, quotes, commas and brackets there");
  }

  /// YAML::Load reads only the first, and YAML::LoadAll never returns from a stray comma.
  void refuse_later_documents(const std::string& bytes) const {
    constexpr int most_documents = 3;
    std::istringstream stream(bytes);
    YAML::Parser parser(stream);
    int count = 0;
    for (DocumentProbe probe; parser.HandleNextDocument(probe); probe.empty = true) {
      if (++count > most_documents) refuse(probe.start, "not valid YAML or JSON", kShape);
      if (count > 1 && !probe.empty) {
        refuse(probe.start, "a second document, or stray text, starts here", "remove it");
      }
    }
  }

  void note_key(KeyLines& seen, const std::string& name, const YAML::Node& key) const {
    const auto [first, is_new] = seen.emplace(name, key.Mark().line + 1);
    if (is_new) return;
    refuse(key.Mark(),
           fmt::format("{} was already set on line {}", in_quotes(key.Scalar()), first->second),
           "keep one of them");
  }

  /// Refuses what yaml-cpp lets through, but nobody means.
  std::string text_of(const YAML::Node& node) {
    const YAML::Mark mark = node.Mark();
    if (!node.IsScalar()) refuse(mark, "expected a name and its value", kShape);
    const std::string& text = node.Scalar();
    bytes_ += text.size() + 1;
    if (bytes_ > kMaxConfigBytes) {
      refuse(mark, fmt::format("the values exceed the limit of {} bytes", kMaxConfigBytes),
             "use fewer aliases");
    }
    const bool unquoted = node.Tag() == "?";
    const auto is_control = [](unsigned char c) { return c < ' ' && c != '\t' && c != '\n'; };
    if (!is_utf8(text) || (unquoted && std::ranges::any_of(text, is_control))) {
      refuse(mark, fmt::format("'{}' is not UTF-8 text", printable(text)), kSaveAsText);
    }
    if (unquoted && text.find("\xC2\xA0") != std::string::npos) {
      refuse(mark, in_quotes(text) + " has a no-break space (U+00A0)",
             "replace it with a plain space, or put the value in quotes");
    }
    last_text_ = mark;
    return text;
  }

  /// The items of a list; or a single value, as one item; or none, for null.
  std::vector<std::string> items_of(const YAML::Node& key, const YAML::Node& value) {
    if (value.IsNull()) return {};
    if (value.IsScalar()) return {text_of(value)};
    const auto is_scalar = [](const YAML::Node& item) { return item.IsScalar(); };
    // NOLINTNEXTLINE(modernize-use-ranges): a Node's iterators are not those of a range.
    if (value.IsMap() || !std::all_of(value.begin(), value.end(), is_scalar)) {
      refuse(key.Mark(), in_quotes(key.Scalar()) + " must hold one value or a list of values",
             kFlat);
    }
    std::vector<std::string> items;
    for (const YAML::Node& item : value) items.push_back(text_of(item));
    return items;
  }

  /// A value within a nested mapping. A list becomes one text, with its own commas escaped.
  std::string nested_text(const YAML::Node& key, const YAML::Node& value) {
    std::vector<std::string> items = items_of(key, value);
    if (!value.IsSequence()) return join(items, "");
    for (std::string& item : items) {
      if (item.ends_with('\\') && &item != &items.back()) {
        refuse(value.Mark(), "a value that ends with a backslash would run into the next",
               "remove the backslash, or list that value last");
      }
      item = join(split(item, ','), "\\,");
    }
    return join(items, ",");
  }

  void read_value(const YAML::Node& key, const YAML::Node& value, ConfigEntry& entry) {
    entry.is_list = value.IsSequence() || value.IsMap();
    if (value.IsMap() && std::ranges::count(may_nest_, canonical_name(entry.key)) > 0) {
      KeyLines seen;
      for (const auto& pair : value) {
        const std::string name = text_of(pair.first);
        note_key(seen, name, pair.first);
        entry.items.push_back(name + "=" + nested_text(key, pair.second));
      }
    } else if (!value.IsNull()) {
      std::vector<std::string> items = items_of(key, value);
      entry.text = join(items, ",");
      if (entry.is_list) entry.items = std::move(items);
    }
  }

  std::string file_;
  std::vector<std::string> may_nest_;
  std::size_t bytes_ = 0;  ///< Of all text so far, with aliases expanded.
  YAML::Mark last_text_;
};

}  // namespace

std::vector<ConfigEntry> parse_config(std::string_view bytes, const Path& file,
                                      const std::vector<std::string>& may_nest) {
  if (std::ranges::none_of(bytes, [](char byte) { return byte > ' ' && byte <= '~'; })) {
    throw UsageError(file.string() + " is empty", kShape);
  }
  return ConfigReader(file, may_nest).read(std::string(bytes));
}

}  // namespace lockstep::options
