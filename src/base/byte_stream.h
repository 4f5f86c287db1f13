#pragma once
#include <functional>
#include <string_view>

namespace lockstep {

/// Receives a file's bytes in order. A piece need not outlive the call.
using ByteSink = std::function<void(std::string_view)>;

/// Hands all of a file's bytes to the sink.
using ByteSource = std::function<void(const ByteSink&)>;

}  // namespace lockstep
