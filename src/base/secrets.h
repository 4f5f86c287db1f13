#pragma once
#include <string>
#include <string_view>
#include <vector>

/// The one place that knows what is secret. All that is shown, recorded or sent passes through it.
namespace lockstep {

/// `value` with "***" for its secrets. That is all of it if `name` is that of a credential, such as
/// "api-token" or "DB_PASSWORD" but not "pad-token" or "sort-key". Otherwise it is the credentials
/// of any URI, tokens of well-known shapes, and what follows a credential's name within the text:
/// NAME=VALUE, --NAME VALUE or "NAME": "VALUE". For free text, leave `name` empty.
[[nodiscard]] std::string redact(std::string_view name, const std::string& value);

/// Each word as `redact` leaves it, taking a flag as the name of the word after it.
[[nodiscard]] std::vector<std::string> redact_command_line(std::vector<std::string> words);

/// For what a program that was started with `words` has said: `text` as `redact` leaves it, and
/// without their secrets wherever it repeats them.
[[nodiscard]] std::string redact_output(const std::string& text,
                                        const std::vector<std::string>& words);

/// The secrets in a command line, but for those so short that other text would match by chance.
[[nodiscard]] std::vector<std::string> secrets_in(const std::vector<std::string>& words);

/// `text` with "***" wherever it repeats one of `secrets`.
[[nodiscard]] std::string redact_repeats(std::string_view text,
                                         const std::vector<std::string>& secrets);

/// Has `redact_message` mask the secrets in these flags from now on. Thread-safe.
void remember_secrets(const std::vector<std::string>& words);

/// For an error or a warning, in which a credential's name is mostly followed by prose: masks the
/// remembered secrets and `more`, the credentials of any URI, and tokens of well-known shapes.
[[nodiscard]] std::string redact_message(std::string_view text, std::vector<std::string> more = {});

}  // namespace lockstep
