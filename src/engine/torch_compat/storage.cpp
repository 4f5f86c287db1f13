#include "engine/torch_compat/storage.h"

#include <ATen/ops/empty.h>

namespace lockstep::torch_compat {

bool has_memory(const at::Tensor& flat) { return flat.storage().nbytes() > 0; }

void free_memory(const at::Tensor& flat) {
  flat.storage().set_data_ptr_noswap({nullptr, flat.device()});
  flat.storage().set_nbytes(std::size_t{0});
}

at::Tensor take_memory(const at::Tensor& flat) {
  at::Tensor heir = at::empty({0}, flat.options());
  heir.storage().set_data_ptr_noswap(flat.storage().set_data_ptr({nullptr, flat.device()}));
  heir.storage().set_nbytes(flat.nbytes());
  flat.storage().set_nbytes(std::size_t{0});
  return heir.as_strided(flat.sizes(), flat.strides());
}

bool ensure_memory(const at::Tensor& flat) {
  if (has_memory(flat)) return false;
  flat.storage().set_data_ptr_noswap(flat.storage().allocator()->allocate(flat.nbytes()));
  flat.storage().set_nbytes(flat.nbytes());
  return true;
}

at::Tensor unreadable_like(const at::Tensor& tensor, const std::string& message) {
  at::Tensor result = at::empty({}, tensor.options()).expand(tensor.sizes());
  result.storage().unsafeGetStorageImpl()->release_data_and_set_meta_custom_data_ptr_error_msg_(
      message);
  return result;
}

void reshape_to_channels_last(const at::Tensor& tensor, at::IntArrayRef sizes) {
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes,
                                                      c10::get_channels_last_strides_2d(sizes));
}

}  // namespace lockstep::torch_compat
