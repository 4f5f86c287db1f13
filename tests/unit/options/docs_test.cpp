#include <map>
#include <regex>

#include "base/os/files.h"
#include "parsing.h"

namespace lockstep::testing {
namespace {

using Table = std::map<std::string, std::string>;

std::string project_file(const char* name) {
  return read_file(Path(LOCKSTEP_TESTS_DIR) / ".." / name, 1U << 20U);
}

/// From the pattern's first group to its second, for each match.
Table matches(const std::string& text, const char* pattern) {
  const std::regex regex(pattern);
  Table found;
  for (std::sregex_iterator match(text.begin(), text.end(), regex), end; match != end; ++match) {
    found[match->str(1)] = match->str(2);
  }
  return found;
}

TEST(Manual, ListsTheFlagsAndDefaultsOfTheHelp) {
  Flags flags;
  std::string help = answer({"--help"}, flags);
  help.erase(help.find("General:"));
  Table defaults;
  for (const auto& [name, text] : matches(help, R"(\n  --([a-z-]+)(.*(?:\n   .*)*))")) {
    defaults[name] = matches(text, R"(\((default): (.*)\))")["default"];
  }
  EXPECT_EQ(defaults.size(), record_settings({}, nullptr).size());
  EXPECT_EQ(matches(project_file("docs/options.md"), R"(\n\| `--([a-z-]+)`[^|]*\| `?([^` |]*))"),
            defaults);
}

TEST(Manual, MarksTheFlagsThatShapeTraining) {
  const Table marked = matches(project_file("docs/options.md"), R"(`--([a-z-]+)` (†))");
  for (const auto& [name, setting] : record_settings({}, nullptr)) {
    EXPECT_EQ(marked.contains(name), setting.shapes_training) << name;
  }
}

TEST(TrainerOptions, HasAFlagForEveryField) {
  const Table fields =
      matches(project_file("include/lockstep/options.h"), R"(\n  [\w:<>]+ (\w+)(\{| =))");
  const Settings settings = record_settings({}, nullptr);
  EXPECT_EQ(fields.size(), settings.size());
  for (const auto& field : fields) {
    EXPECT_TRUE(settings.contains(std::regex_replace(field.first, std::regex("_"), "-")))
        << field.first;
  }
}

}  // namespace
}  // namespace lockstep::testing
