#pragma once
#include <array>
#include <string_view>

namespace lockstep {

/// One element type, in safetensors' spelling and in torch.save's.
struct TorchType {
  std::string_view dtype;
  std::string_view torch_dtype;
  std::string_view storage;  ///< Empty for the newer types, which use untyped storage.
};

inline constexpr auto torch_types = std::to_array<TorchType>({
    {"F32", "float32", "FloatStorage"},
    {"F64", "float64", "DoubleStorage"},
    {"F16", "float16", "HalfStorage"},
    {"BF16", "bfloat16", "BFloat16Storage"},
    {"I64", "int64", "LongStorage"},
    {"I32", "int32", "IntStorage"},
    {"I16", "int16", "ShortStorage"},
    {"I8", "int8", "CharStorage"},
    {"U8", "uint8", "ByteStorage"},
    {"BOOL", "bool", "BoolStorage"},
    {"C64", "complex64", "ComplexFloatStorage"},
    {"U16", "uint16", ""},
    {"U32", "uint32", ""},
    {"U64", "uint64", ""},
    {"F8_E5M2", "float8_e5m2", ""},
    {"F8_E4M3", "float8_e4m3fn", ""},
    {"F8_E8M0", "float8_e8m0fnu", ""},
    {"F8_E5M2FNUZ", "float8_e5m2fnuz", ""},
    {"F8_E4M3FNUZ", "float8_e4m3fnuz", ""},
});

}  // namespace lockstep
