#include <fmt/format.h>
#include <lockstep/error.h>
#include <lockstep/flags.h>

#include <algorithm>

#include "options/bind.h"
#include "options/values.h"

namespace lockstep {
namespace {

std::string new_name(const detail::FlagSet& set, const std::string& name) {
  std::string canonical = options::canonical_name(name);
  constexpr std::string_view allowed = "abcdefghijklmnopqrstuvwxyz0123456789-.";
  if (canonical.empty() || canonical.find_first_not_of(allowed) != std::string::npos) {
    throw Error(fmt::format("{} cannot be the name of a flag", options::in_quotes(name)),
                "use letters, digits, dashes and dots");
  }
  if (options::is_reserved(canonical)) {
    throw Error(fmt::format("the program adds --{}, which lockstep already has", canonical),
                "give the program's flag another name");
  }
  if (std::ranges::count(set.flags, canonical, &detail::Flag::name) > 0) {
    throw Error(fmt::format("the program adds --{} twice", canonical),
                "give one of them another name");
  }
  return canonical;
}

}  // namespace

Flags::Flags(std::string description) : set_(std::make_unique<detail::FlagSet>()) {
  set_->description = std::move(description);
}
Flags::Flags(Flags&&) noexcept = default;
Flags& Flags::operator=(Flags&&) noexcept = default;
Flags::~Flags() = default;

template <FlagValue T>
Flags::Handle Flags::add(const std::string& name, T& variable, std::string help) {
  detail::Flag& flag =
      options::bind_flag(set_->flags, new_name(*set_, name), variable, std::move(help));
  flag.group = "Options";
  flag.from_program = true;
  flag.shapes_training = flag.kind != detail::Flag::Kind::kPath;
  set_->given[flag.name] = false;
  return Handle(flag);
}

template Flags::Handle Flags::add(const std::string&, bool&, std::string);
template Flags::Handle Flags::add(const std::string&, int&, std::string);
template Flags::Handle Flags::add(const std::string&, std::int64_t&, std::string);
template Flags::Handle Flags::add(const std::string&, double&, std::string);
template Flags::Handle Flags::add(const std::string&, std::string&, std::string);
template Flags::Handle Flags::add(const std::string&, std::filesystem::path&, std::string);
template Flags::Handle Flags::add(const std::string&, std::optional<bool>&, std::string);
template Flags::Handle Flags::add(const std::string&, std::optional<int>&, std::string);
template Flags::Handle Flags::add(const std::string&, std::optional<std::int64_t>&, std::string);
template Flags::Handle Flags::add(const std::string&, std::optional<double>&, std::string);
template Flags::Handle Flags::add(const std::string&, std::optional<std::string>&, std::string);
template Flags::Handle Flags::add(const std::string&, std::optional<std::filesystem::path>&,
                                  std::string);

void Flags::inherit_on_resume() { set_->inherits_defaults = true; }

bool Flags::given(const std::string& name) const {
  const auto found = set_->given.find(options::canonical_name(name));
  if (found == set_->given.end()) {
    throw Error(fmt::format("the program asks whether {} was given, but there is no such flag",
                            options::in_quotes(name)),
                "use the name that was passed to Flags::add");
  }
  return found->second;
}

Flags::Handle& Flags::Handle::choices(std::vector<std::string> words) {
  flag_->choices(std::move(words));
  return *this;
}

Flags::Handle& Flags::Handle::at_least(double bound) {
  flag_->at_least(bound);
  return *this;
}

Flags::Handle& Flags::Handle::at_most(double bound) {
  flag_->at_most(bound);
  return *this;
}

Flags::Handle& Flags::Handle::above(double bound) {
  flag_->above(bound);
  return *this;
}

Flags::Handle& Flags::Handle::below(double bound) {
  flag_->below(bound);
  return *this;
}

Flags::Handle& Flags::Handle::group(std::string heading) {
  flag_->group = std::move(heading);
  return *this;
}

Flags::Handle& Flags::Handle::may_change_on_resume() {
  flag_->shapes_training = false;
  return *this;
}

}  // namespace lockstep
