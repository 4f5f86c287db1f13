#include "engine/torch_compat/generators.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <algorithm>
#include <mutex>

namespace lockstep::torch_compat {
namespace {

// LibTorch leaves this key to libraries that intercept a thread's operators, and never uses it.
constexpr c10::DispatchKey kInterceptionKey = c10::DispatchKey::DeferredInit;

thread_local const GeneratorOverride::Source* generator_of_thread = nullptr;

bool is_optional_generator(const c10::Argument& argument) {
  const auto* const optional = argument.type()->castRaw<c10::OptionalType>();
  return optional != nullptr && optional->getElementType()->kind() == c10::TypeKind::GeneratorType;
}

void substitute_generator(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                          torch::jit::Stack* stack) {
  const std::vector<c10::Argument>& arguments = op.schema().arguments();
  const auto from_end = arguments.end() - std::ranges::find_if(arguments, is_optional_generator);
  c10::IValue& given = *(stack->end() - from_end);
  const bool is_global =
      given.isNone() || given.toGenerator() == at::detail::getDefaultCPUGenerator();
  if (is_global && generator_of_thread != nullptr) given = (*generator_of_thread)();
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kInterceptionKey),
                     stack);
}

/// Operators that draw numbers but take no generator, like dropout, are made of those that do.
void intercept_random_operators() {
  // Never destroyed, since other threads may still be computing while the process exits.
  const auto library_for = [](const char* name_space) {
    return new torch::Library(torch::Library::IMPL, name_space, kInterceptionKey, __FILE__,
                              __LINE__);
  };
  static torch::Library* const all = library_for("_");
  static torch::Library* const aten = library_for("aten");
  all->fallback(torch::CppFunction::makeFallthrough());
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (!op || !name.name.starts_with("aten::") ||
        std::ranges::none_of(op->schema().arguments(), is_optional_generator)) {
      continue;
    }
    aten->impl(c10::toString(name).c_str(),
               torch::CppFunction::makeFromBoxedFunction<&substitute_generator>());
  }
}

}  // namespace

bool was_drawn_from(const at::Generator& generator) {
  return generator.get<at::CPUGeneratorImpl>()->engine().data().next_ != 0;
}

void GeneratorOverride::install() {
  static std::once_flag once;
  std::call_once(once, intercept_random_operators);
}

GeneratorOverride::GeneratorOverride(Source source)
    : source_(std::move(source)), interception_(kInterceptionKey) {
  generator_of_thread = &source_;
}

GeneratorOverride::~GeneratorOverride() { generator_of_thread = nullptr; }

}  // namespace lockstep::torch_compat
