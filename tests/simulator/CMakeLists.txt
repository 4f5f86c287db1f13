# Simulated GPUs take the places that a CPU LibTorch leaves empty. See README.md.
if(EXISTS ${LOCKSTEP_TORCH_ROOT}/lib/libtorch_cuda.so)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(simulator SHARED ${sources})
lockstep_compile_settings(simulator)
lockstep_use_torch_pch(simulator)
set(directory ${PROJECT_BINARY_DIR}/tests/simulated-gpus)
set_target_properties(simulator PROPERTIES OUTPUT_NAME torch_cuda LIBRARY_OUTPUT_DIRECTORY ${directory}
                      UNITY_BUILD ${LOCKSTEP_UNITY} UNITY_BUILD_BATCH_SIZE 0)
file(MAKE_DIRECTORY ${directory})
foreach(name libcuda.so.1 libnccl.so.2)
  file(CREATE_LINK libtorch_cuda.so ${directory}/${name} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/sitecustomize.py ${directory}/sitecustomize.py SYMBOLIC)
