#pragma once
// LibTorch's ProcessGroupGloo.hpp includes five Gloo headers that are not installed with it. These
// stand-ins declare just enough for it to parse. No Gloo object is ever made or called through
// them.
