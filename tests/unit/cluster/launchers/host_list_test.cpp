#include "cluster/launchers/host_list.h"

#include <rapidcheck.h>

#include "cluster/launchers/launches.h"

namespace lockstep::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::vector<std::string> hosts_in(const std::string& text) {
  const Environment env{{"LIST", text}};
  Variables vars(env);
  return read_host_list(vars, "LIST");
}

std::vector<int> counts_in(const std::string& text) {
  const Environment env{{"LIST", text}};
  Variables vars(env);
  return read_counts_per_node(vars, "LIST");
}

TEST(HostList, ExpandsEveryForm) {
  const std::pair<const char*, const char*> cases[] = {
      {"alpha,beta", "alpha beta"},
      {"linux[1,2]", "linux1 linux2"},
      {"gpu-a-[009-011]", "gpu-a-009 gpu-a-010 gpu-a-011"},
      {"n1,m[01,03],k7", "n1 m01 m03 k7"},
      {"n[08-10,12],gpu3", "n08 n09 n10 n12 gpu3"},
      {"n[8-010]", "n8 n9 n10"},
      {"n[98-100]", "n98 n99 n100"},
      {"r[0-1]b[1-2]", "r0b1 r0b2 r1b1 r1b2"},
      {"n[1-2]-ib.example", "n1-ib.example n2-ib.example"},
      {"[1-2]", "1 2"},
      {" a b,,c\r\n", "a b c"}};
  for (const auto& [text, names] : cases) EXPECT_EQ(join(hosts_in(text), " "), names);
}

TEST(HostList, RefusesWhatIsMalformedAndQuotesIt) {
  for (const std::string text : {"n[1-2", "n1]", "n[]", "n[1,]", "n[3-1]", "n[a-c]", "n[1-2-3]",
                                 "n[[1]]", "n[-1]", "n[+1]", ",", "n[99999999999999999999]"}) {
    EXPECT_THAT(usage_error_of([&] { return hosts_in(text); }), HasSubstr("LIST=" + text));
  }
}

TEST(HostList, HasLimits) {
  EXPECT_EQ(hosts_in("n[1-200000]").back(), "n200000");
  for (const char* text : {"n[1-1000000000]", "a[1-1000]b[1-1000]c[1-1000]", "n[1-200000],m",
                           "n[0-999999999999999999]"}) {
    EXPECT_THAT(usage_error_of([&] { return hosts_in(text); }), HasSubstr("more than 200000"));
  }
  EXPECT_THAT(usage_error_of([] { return hosts_in(std::string(256, 'n')); }),
              HasSubstr("too long"));
}

TEST(HostList, GivesBackTheNumbersThatWereCompressed) {
  EXPECT_TRUE(rc::check([] {
    const auto width = *rc::gen::inRange<std::size_t>(1, 6);
    const auto padded = [&](int number) {
      const std::string digits = std::to_string(number);
      return std::string(width - std::min(width, digits.size()), '0') + digits;
    };
    std::vector<std::string> ranges;
    std::vector<std::string> expected;
    for (int left = *rc::gen::inRange(1, 5); left > 0; --left) {
      const int low = *rc::gen::inRange(0, 1200);
      const int high = low + *rc::gen::inRange(0, 20);
      ranges.push_back(low == high ? padded(low) : padded(low) + "-" + padded(high));
      for (int number = low; number <= high; ++number) expected.push_back("n" + padded(number));
    }
    RC_ASSERT(hosts_in("n[" + join(ranges, ",") + "]") == expected);
  }));
}

TEST(HostList, NeverLeavesPunctuationInAName) {
  EXPECT_TRUE(rc::check([] {
    const auto text = *rc::gen::resize(
        12, rc::gen::container<std::string>(rc::gen::elementOf(std::string("n01[],-"))));
    std::string names;
    const auto error = usage_error_of([&] { return names = join(hosts_in(text), " "); });
    RC_ASSERT(names.find_first_of("[],") == std::string::npos);
    RC_ASSERT(text.empty() || !names.empty() || error.starts_with("LIST=" + text));
  }));
}

TEST(CountsPerNode, ExpandsRepeats) {
  EXPECT_THAT(counts_in("4(x2),1"), ElementsAre(4, 4, 1));
  EXPECT_THAT(counts_in("1,2(x3),5"), ElementsAre(1, 2, 2, 2, 5));
  for (const std::string text : {"2(x", "2(x0)", "(x2)", "2,", "two", "2(3)", "1(x1000000000)"}) {
    EXPECT_THAT(usage_error_of([&] { return counts_in(text); }),
                AllOf(HasSubstr("LIST=" + text), HasSubstr("2(x3),1")));
  }
}

}  // namespace
}  // namespace lockstep::testing
