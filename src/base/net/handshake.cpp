#include "base/net/handshake.h"

#include <fmt/format.h>
#include <lockstep/error.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>

#include <algorithm>
#include <array>

#include "base/net/sockets.h"

namespace lockstep {
namespace {

/// A process may call from any of its host's addresses, not only from the one that it calls.
bool is_from_this_host(int socket) {
  const std::string peer = peer_endpoint(socket).address;
  return is_local(socket) || std::ranges::count(interface_addresses(), peer) != 0;
}

}  // namespace

std::string sign(const std::string& key, Purpose purpose, std::string_view text) {
  // The 3 is the protocol's version: builds that could not understand each other are strangers.
  const std::string input = fmt::format("lockstep 3 {} {}", static_cast<char>(purpose), text);
  std::array<unsigned char, 32> digest{};
  if (HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
           reinterpret_cast<const unsigned char*>(input.data()), input.size(), digest.data(),
           nullptr) == nullptr) {
    throw Error("OpenSSL cannot compute HMAC-SHA-256", "check this host's OpenSSL configuration");
  }
  return {digest.begin(), digest.end()};
}

bool is_signed(const std::string& key, Purpose purpose, std::string_view text,
               std::string_view signature) {
  const std::string expected = sign(key, purpose, text);
  return signature.size() == expected.size() &&
         CRYPTO_memcmp(signature.data(), expected.data(), expected.size()) == 0;
}

std::string transcript(const std::string& job, int port, const std::string& challenges) {
  return fmt::format("{}\n{}\n{}", job, port, challenges);
}

std::vector<Key> keys_for(const Credentials& credentials, const std::string& from_file,
                          int socket) {
  std::vector<Key> keys;
  if (!from_file.empty()) keys.push_back({from_file});
  for (const std::string& secret : credentials.secrets) keys.push_back({secret});
  if (credentials.private_hosts || (!credentials.claims.empty() && !is_from_this_host(socket))) {
    for (const std::string& claim : credentials.claims) keys.push_back({claim, false});
  }
  return keys;
}

std::vector<int> ports_of_job(const std::string& job) {
  // Below the ports that Linux gives to outgoing connections, and spread out, since services
  // tend to take neighbouring ones.
  constexpr int kFirst = 15000;
  constexpr int kRange = 15000;
  constexpr int kCount = 8;
  int offset = 0;
  for (const char byte : sign(job, Purpose::kPorts, "")) {
    offset = (offset * 256 + static_cast<unsigned char>(byte)) % kRange;
  }
  std::vector<int> ports(kCount);
  for (int i = 0; i < kCount; ++i) ports[i] = kFirst + (offset + i * (kRange / kCount)) % kRange;
  return ports;
}

}  // namespace lockstep
