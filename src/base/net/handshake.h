#pragma once
#include <string>
#include <string_view>
#include <vector>

#include "base/net/credentials.h"

/// How the two ends of a new connection prove that they have a key in common, without sending it:
///
///   listener -> kGreeting:  challenge A, sign(job, kTag, A), the name of its secret's file
///   caller   -> kProofs:    challenge B, sign(job, kTag, T), sign(batch user, kUser, T), and
///                           sign(key, kCaller, T) for each key
///   listener -> kAccepted:  sign(key, kListener, T) for the first key in common; or kDenied
///   caller   -> kHello
///
/// T is the transcript. The tags keep a process from saying anything to another job, and let it
/// tell that case from having no key in common.
namespace lockstep {

enum class Purpose : char { kTag = 't', kCaller = 'c', kListener = 'l', kUser = 'u', kPorts = 'p' };

/// HMAC-SHA-256, as 32 bytes.
[[nodiscard]] std::string sign(const std::string& key, Purpose purpose, std::string_view text);
[[nodiscard]] bool is_signed(const std::string& key, Purpose purpose, std::string_view text,
                             std::string_view signature);

/// With the listener's port in it, a proof cannot be relayed from another of the job's ports.
[[nodiscard]] std::string transcript(const std::string& job, int port,
                                     const std::string& challenges);

struct Key {
  std::string text;
  bool is_secret = true;  ///< False for one of Credentials::claims.
};

/// The keys that count on this connection, secrets first. `from_file` is empty if there is none.
[[nodiscard]] std::vector<Key> keys_for(const Credentials& credentials,
                                        const std::string& from_file, int socket);

/// What to do about having no key in common.
inline constexpr const char* kShareASecret =
    "run all processes as one user, with a home or a run directory that all see and that can hold "
    "a private file; or give all the same LOCKSTEP_JOB_TOKEN, made by `openssl rand -hex 32`";

/// The ports that a job which was given none tries, in order.
[[nodiscard]] std::vector<int> ports_of_job(const std::string& job);

}  // namespace lockstep
