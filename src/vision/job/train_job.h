#pragma once

namespace lockstep::vision {

/// The built-in image classification job, as a program's main function.
int train_main(int argc, char** argv);

}  // namespace lockstep::vision
