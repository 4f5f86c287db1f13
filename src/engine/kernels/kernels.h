#pragma once

namespace lockstep::kernels {

/// Puts faster CPU kernels behind some of LibTorch's operators, for every model in the process.
/// Each takes the cases that it is better at, judged by the processor, types and shapes alone so
/// that runs repeat, and leaves the rest to LibTorch. None is fused with the next, since hooks and
/// gradients may need the tensors between them. Later calls do nothing.
void install();
/// Gives those operators back to LibTorch. No other thread may be computing.
void uninstall();

/// Lets an LSTM run under autocast on any CPU. Later calls do nothing.
void install_lstm_autocast();

}  // namespace lockstep::kernels
