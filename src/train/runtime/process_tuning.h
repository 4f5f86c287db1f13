#pragma once
#include <optional>
#include <string>

#include "base/os/environment.h"

/// Settings of the whole process.
namespace lockstep {

/// Sets up the allocator and the arithmetic for training: for speed or, if it `saves_memory`, to
/// give back what is freed.
void tune_process(bool saves_memory, const Environment& env);
/// Puts them back, as far as glibc allows, for a program that goes on to other work.
void untune_process(const Environment& env);

/// Makes a GPU's results repeatable, and the operators that cannot be throw.
void require_repeatable_gpu_kernels();

/// As the options of these names ask.
void tune_kernels(const std::string& matmul_precision, std::optional<bool> benchmark);

/// For after a load whose large temporaries will not be needed again.
void return_freed_memory();

}  // namespace lockstep
