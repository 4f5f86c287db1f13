#include "base/secrets.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdint>
#include <mutex>
#include <utility>

#include "base/name_words.h"
#include "base/text.h"

namespace lockstep {
namespace {

constexpr std::size_t kNowhere = std::string_view::npos;
constexpr std::string_view kBlanks = " \t\r\n";

// What a name says of its value.

enum class Secrecy : std::uint8_t { kPublic, kIfRandom, kUnlessNumber, kSecret };

/// Also as the end of a word, as in PGPASSWORD.
constexpr auto kCredentialEndings = std::to_array<std::string_view>(
    {"password", "passwd", "passphrase", "secret", "secrets", "credential", "credentials", "apikey",
     "accesskey", "secretkey", "accountkey", "privatekey", "authkey", "authorization"});
/// A key, token or pass that is named after one of these is a credential.
constexpr std::string_view kCredentialOwners =
    "api access secret private auth oauth account app client session refresh bearer service "
    "license licence subscription encryption signing master admin user job sas storage db database "
    "hf hub huggingface face wandb comet neptune clearml mlflow tracking databricks kaggle "
    "roboflow openai anthropic aws azure gcp google github gh gitlab slack bot smtp mysql pg "
    "postgres redis mongo proxy registry ssh";
/// A key or token that is named after one of these belongs to the data.
constexpr std::string_view kDataOwners =
    "pad padding eos bos eot eod unk unknown sep cls mask blank start end stop special sentinel "
    "class image video audio placeholder initializer prefix suffix per max min num next first last "
    "sort group label text input output target data cache metric index primary partition public";
/// A name that ends in one of these only says something about a credential.
constexpr std::string_view kAboutCredential =
    "file path dir env var name type url uri endpoint id length len size ttl expiry timeout stdin";

/// As "dbpass" or "sshkey".
bool is_owner_and_credential(std::string_view word) {
  return std::ranges::any_of(std::array<std::string_view, 3>{"pass", "pwd", "key"}, [&](auto end) {
    return word.size() > end.size() && word.ends_with(end) &&
           is_listed(word.substr(0, word.size() - end.size()), kCredentialOwners);
  });
}

Secrecy secrecy_of(std::string_view name) {
  std::vector<std::string> words = name_words(name);
  while (!words.empty() && parse_int(words.back())) words.pop_back();
  if (words.size() > 1 && words[words.size() - 2] == "webhook" &&
      is_listed(words.back(), "url uri endpoint")) {
    return Secrecy::kSecret;  // Its address is its credential.
  }
  if (words.empty() || is_listed(words.back(), kAboutCredential)) return Secrecy::kPublic;
  std::string before;
  for (const std::string& word : words) {
    const auto ends = [&](std::string_view ending) { return word.ends_with(ending); };
    if (std::ranges::any_of(kCredentialEndings, ends) || is_owner_and_credential(word) ||
        (is_listed(word, "key token pass pwd pw pat") && is_listed(before, kCredentialOwners))) {
      return Secrecy::kSecret;
    }
    if (&word != &words.back()) before = word;
  }
  const std::string& last = words.back();
  if (is_listed(last, "pwd pw") && name != "PWD") return Secrecy::kSecret;
  if (before.empty() && is_listed(last, "token pass sig")) return Secrecy::kSecret;
  if (before == "token" && is_listed(last, kCredentialOwners)) return Secrecy::kUnlessNumber;
  if (is_listed(before, kDataOwners)) return Secrecy::kPublic;
  if (last.ends_with("token")) {
    const bool of_data = is_listed(last.substr(0, last.size() - 5), kDataOwners);
    return of_data ? Secrecy::kPublic : Secrecy::kUnlessNumber;
  }
  if (is_listed(last, "signature auth cookie webhook")) return Secrecy::kUnlessNumber;
  if (!is_listed(last, "key keys tokens pass pat")) return Secrecy::kPublic;
  const bool is_variable = name.find_first_of("abcdefghijklmnopqrstuvwxyz") == kNowhere;
  return is_variable ? Secrecy::kUnlessNumber : Secrecy::kIfRandom;
}

bool is_letter_or_digit(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0;
}

/// Whether it has a long run of letters and digits, mixed as in no word.
bool looks_random(std::string_view value) {
  constexpr std::ptrdiff_t kShortestRun = 16;
  for (auto begin = value.begin(); begin != value.end();) {
    const auto end = std::find_if_not(begin, value.end(), is_letter_or_digit);
    if (end - begin >= kShortestRun && name_words(std::string_view(begin, end)).size() > 4) {
      return true;
    }
    begin = std::find_if(end, value.end(), is_letter_or_digit);
  }
  return false;
}

bool is_secret_value(Secrecy secrecy, std::string_view value) {
  constexpr std::size_t kLongestTokenId = 6;
  if (secrecy == Secrecy::kPublic || value.empty()) return false;
  if (is_listed(to_lower(value), "true false none null")) return false;
  if (secrecy == Secrecy::kIfRandom) return looks_random(value);
  if (secrecy == Secrecy::kSecret) return true;
  const bool is_vocabulary = (value.starts_with('<') && value.ends_with('>')) ||
                             (value.starts_with('[') && value.ends_with(']'));
  return !is_vocabulary && (value.size() > kLongestTokenId || !parse_double(value));
}

// Where the secrets are in a text. Each is a view into it.

using SecretViews = std::vector<std::string_view>;

std::string_view up_to_any(std::string_view text, std::string_view stops) {
  return text.substr(0, text.find_first_of(stops));
}

std::string_view after_blanks(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(" \t"), text.size()));
}

void find_uri_credentials(std::string_view text, SecretViews& found) {
  for (std::size_t mark = text.find("://"); mark != kNowhere;) {
    const std::size_t begin = mark + 3;
    mark = text.find("://", begin);
    const std::string_view rest = up_to_any(text.substr(begin, mark - begin), kBlanks);
    // A password may hold an unescaped '/', so with a ':' the credentials run to the last '@'.
    const std::size_t host_end = rest.find_first_of("/?#");
    const std::size_t colon = rest.find(':');
    const bool has_password =
        colon < host_end && !parse_int(rest.substr(colon + 1, host_end - colon - 1));
    const std::size_t at = rest.rfind('@', has_password ? rest.size() : host_end);
    if (at == kNowhere) continue;
    found.push_back(rest.substr(0, at));
    // The password is also noted by itself, since a program may repeat it alone.
    if (colon < at) found.push_back(rest.substr(colon + 1, at - colon - 1));
  }
}

/// Whether `word` starts as the tokens of a well-known service do, and is random from there on.
bool has_token_shape(std::string_view word) {
  constexpr auto kPrefixes = std::to_array<std::string_view>(
      {"hf_",         "api_org_", "ghp_",  "gho_",     "ghu_",   "ghs_",  "ghr_",
       "github_pat_", "glpat-",   "sk-",   "sk_live_", "xoxb-",  "xoxp-", "wandb_v1_",
       "dapi",        "AIza",     "ya29.", "pypi-",    "nvapi-", "eyJ"});
  constexpr std::size_t kShortestBody = 20;
  if (word.starts_with("AKIA") || word.starts_with("ASIA")) {
    return word.size() == kShortestBody && std::ranges::all_of(word, is_letter_or_digit);
  }
  return std::ranges::any_of(kPrefixes, [&](std::string_view prefix) {
    if (!word.starts_with(prefix) || word.size() < prefix.size() + kShortestBody) return false;
    const std::string_view body = word.substr(prefix.size());
    return looks_random(body) ||
           std::ranges::all_of(body.substr(0, kShortestBody), is_letter_or_digit);
  });
}

/// The value at the start of `rest`: what is in quotes, or else up to a blank or one of `stops`.
std::string_view leading_value(std::string_view rest, std::string_view stops) {
  if (rest.starts_with('"') || rest.starts_with('\'')) {
    return up_to_any(rest.substr(1), rest.substr(0, 1));
  }
  return up_to_any(up_to_any(rest, kBlanks), stops);
}

/// What the text gives as the value of `name`, which is between `head` and `rest`. May be empty.
std::string_view value_after(std::string_view head, std::string_view name, std::string_view rest) {
  const char opener = head.empty() ? '\0' : head.back();
  const bool in_quotes = opener == '"' || opener == '\'';
  if (rest.starts_with('=')) {
    rest.remove_prefix(1);
    // The whole text is one assignment, as in HF_TOKEN=... or --env=HF_TOKEN=...
    if (head.empty() || (opener == '=' && head.find_first_of(" \t\n?") == kNowhere)) return rest;
    if (in_quotes) return up_to_any(rest, head.substr(head.size() - 1));
    return leading_value(rest, opener == '?' || opener == '&' ? "&'\"" : "");
  }
  if (in_quotes && rest.starts_with(opener) && rest.substr(1).starts_with(':')) {
    return leading_value(after_blanks(rest.substr(2)), ",}");
  }
  if (rest.starts_with(": ")) {
    rest = after_blanks(rest.substr(1));
    return to_lower(name) == "authorization" ? up_to_any(rest, "\"'\n") : leading_value(rest, "");
  }
  if (head.empty() && rest.starts_with(':') && !rest.starts_with("://")) return rest.substr(1);
  if (!name.starts_with('-') || !rest.starts_with(' ')) return {};
  rest = after_blanks(rest);
  return rest.starts_with("--") ? std::string_view() : leading_value(rest, "");
}

template <typename Visit>
void for_each_name(std::string_view text, const Visit& visit) {
  const auto in_name = [](char letter) {
    return is_letter_or_digit(letter) || letter == '_' || letter == '-' || letter == '.';
  };
  for (auto end = text.begin(); end != text.end();) {
    const auto begin = std::find_if(end, text.end(), in_name);
    end = std::find_if_not(begin, text.end(), in_name);
    visit({text.begin(), begin}, {begin, end}, {end, text.end()});
  }
}

void find_named_secrets(std::string_view text, SecretViews& found) {
  for_each_name(text, [&](std::string_view head, std::string_view name, std::string_view rest) {
    if (has_token_shape(name)) found.push_back(name);
    if (name == "Bearer" || name == "login") {  // As in `wandb login KEY`.
      const std::string_view value = leading_value(after_blanks(rest), "'\"");
      if (rest.starts_with(' ') && (name == "Bearer" || looks_random(value)))
        found.push_back(value);
    } else if (name == "hooks.slack.com") {
      found.push_back(leading_value(rest.substr(rest.starts_with('/') ? 1 : 0), "'\""));
    } else if (const Secrecy secrecy = secrecy_of(name); secrecy != Secrecy::kPublic) {
      const std::string_view value = value_after(head, name, rest);
      if (is_secret_value(secrecy, value)) found.push_back(value);
    }
  });
}

void find_repeats(std::string_view text, const std::vector<std::string>& secrets,
                  SecretViews& found) {
  for (const std::string& secret : secrets) {
    for (auto at = text.find(secret); at != kNowhere; at = text.find(secret, at + 1)) {
      found.push_back(text.substr(at, secret.size()));
    }
  }
}

SecretViews find_secrets(std::string_view name, std::string_view value) {
  SecretViews found;
  if (is_secret_value(secrecy_of(name), value) || value.find("PRIVATE KEY-----") != kNowhere) {
    found.push_back(value);
  }
  find_uri_credentials(value, found);
  find_named_secrets(value, found);
  std::erase(found, "");
  return found;
}

/// The flag or key that `words[index]` is the value of, or nothing.
std::string_view flag_before(const std::vector<std::string>& words, std::size_t index) {
  if (index == 0 || words[index].starts_with("--")) return {};
  const std::string& word = words[index - 1];
  if (word.find_first_of("= ") != kNowhere) return {};
  if (word.starts_with('-')) return word;
  const std::size_t dot = word.rfind('.');  // A config's key, as in --opts wandb.api_key VALUE.
  const std::string_view key = std::string_view(word).substr(dot + 1);
  return dot != kNowhere && secrecy_of(key) == Secrecy::kSecret ? key : std::string_view();
}

std::string with_secrets_masked(std::string_view text, SecretViews secrets) {
  std::ranges::sort(secrets, {}, [](std::string_view secret) { return secret.data(); });
  std::string shown;
  std::size_t done = 0;
  for (const std::string_view secret : secrets) {
    const auto begin = static_cast<std::size_t>(secret.data() - text.data());
    if (begin > done || shown.empty()) shown.append(text.substr(done, begin - done)).append("***");
    done = std::max(done, begin + secret.size());
  }
  return shown.append(text.substr(done));
}

struct RememberedSecrets {
  std::mutex mutex;
  std::vector<std::string> all;
};

RememberedSecrets& remembered_secrets() {
  static auto* const live = new RememberedSecrets;  // Never destroyed: threads report during exit.
  return *live;
}

}  // namespace

std::string redact(std::string_view name, const std::string& value) {
  return with_secrets_masked(value, find_secrets(name, value));
}

std::vector<std::string> redact_command_line(std::vector<std::string> words) {
  // From the end, so that each word's flag is still as it was given.
  for (std::size_t i = words.size(); i-- > 0;) words[i] = redact(flag_before(words, i), words[i]);
  return words;
}

std::string redact_output(const std::string& text, const std::vector<std::string>& words) {
  SecretViews found = find_secrets("", text);
  find_repeats(text, secrets_in(words), found);
  return with_secrets_masked(text, std::move(found));
}

std::vector<std::string> secrets_in(const std::vector<std::string>& words) {
  constexpr std::size_t kShortestTelling = 4;
  std::vector<std::string> secrets;
  for (std::size_t i = 0; i < words.size(); ++i) {
    for (const std::string_view secret : find_secrets(flag_before(words, i), words[i])) {
      if (secret.size() >= kShortestTelling) secrets.emplace_back(secret);
    }
  }
  return secrets;
}

std::string redact_repeats(std::string_view text, const std::vector<std::string>& secrets) {
  SecretViews found;
  find_repeats(text, secrets, found);
  return with_secrets_masked(text, std::move(found));
}

void remember_secrets(const std::vector<std::string>& words) {
  const std::vector<std::string> secrets = secrets_in(words);
  RememberedSecrets& remembered = remembered_secrets();
  const std::scoped_lock lock(remembered.mutex);
  remembered.all.insert(remembered.all.end(), secrets.begin(), secrets.end());
}

std::string redact_message(std::string_view text, std::vector<std::string> more) {
  {
    RememberedSecrets& remembered = remembered_secrets();
    const std::scoped_lock lock(remembered.mutex);
    more.insert(more.end(), remembered.all.begin(), remembered.all.end());
  }
  SecretViews found;
  find_repeats(text, more, found);
  find_uri_credentials(text, found);
  for_each_name(text,
                [&](std::string_view /*head*/, std::string_view name, std::string_view /*rest*/) {
                  if (has_token_shape(name)) found.push_back(name);
                });
  std::erase(found, "");
  return with_secrets_masked(text, std::move(found));
}

}  // namespace lockstep
