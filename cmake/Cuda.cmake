# Defines lockstep_cuda if LibTorch was built for CUDA and the headers of CUDA and NCCL are found.
# lockstep has no kernels of its own, so nvcc is not needed.
set(LOCKSTEP_CUDA AUTO CACHE STRING "GPU support: AUTO, ON or OFF")

function(lockstep_import_cuda)
  set(lib ${LOCKSTEP_TORCH_ROOT}/lib)
  set(missing "")
  if(NOT EXISTS ${lib}/libtorch_cuda.so)
    set(missing "a LibTorch for CUDA")
  else()
    file(GLOB wheels ${LOCKSTEP_TORCH_ROOT}/../nvidia/*)
    set(roots ${LOCKSTEP_TORCH_ROOT}/targets/x86_64-linux ${LOCKSTEP_TORCH_ROOT} ${CUDAToolkit_ROOT}
              ${wheels} $ENV{CUDA_HOME} /usr/local/cuda)
    # The last four are for LibTorch's own headers.
    foreach(header cuda_runtime_api.h crt/host_config.h nccl.h
                   cublas_v2.h cusolverDn.h cusparse.h nv/target)
      string(MAKE_C_IDENTIFIER LOCKSTEP_DIR_OF_${header} directory)
      find_path(${directory} ${header} HINTS ${roots} PATH_SUFFIXES include include/cccl)
      list(APPEND includes ${${directory}})
      if(NOT ${directory})
        list(APPEND missing ${header})
      endif()
    endforeach()
    find_library(LOCKSTEP_CUDART NAMES cudart libcudart.so.13 libcudart.so.12 NAMES_PER_DIR
                 HINTS ${roots} PATH_SUFFIXES lib lib64)
    if(NOT LOCKSTEP_CUDART)
      list(APPEND missing libcudart)
    endif()
  endif()

  if(missing AND LOCKSTEP_CUDA STREQUAL AUTO)
    message(STATUS "Building without GPU support, for want of ${missing}")
    return()
  elseif(missing AND SKBUILD)
    list(JOIN missing ", " missing)
    message(FATAL_ERROR "GPU support needs ${missing}. Name a CUDA toolkit in CUDA_HOME, or run\n"
                        " pip install 'cuda-toolkit[crt,cccl]'\n"
                        "To build for CPUs only, give pip\n -C cmake.define.LOCKSTEP_CUDA=OFF")
  elseif(missing)
    message(FATAL_ERROR "GPU support needs ${missing}. Add its prefix to CMAKE_PREFIX_PATH.")
  endif()
  add_library(lockstep_cuda INTERFACE)
  target_include_directories(lockstep_cuda SYSTEM INTERFACE ${includes})
  target_compile_definitions(lockstep_cuda INTERFACE USE_C10D_NCCL USE_CUDA)
  target_link_libraries(lockstep_cuda INTERFACE ${lib}/libtorch_cuda.so ${lib}/libc10_cuda.so
                                                ${LOCKSTEP_CUDART})
  # For programs that link liblockstep.so. PyPI keeps the runtime apart from LibTorch.
  get_filename_component(cudart_dir ${LOCKSTEP_CUDART} DIRECTORY)
  target_link_options(lockstep::torch INTERFACE "LINKER:-rpath-link,${cudart_dir}")
endfunction()

if(LOCKSTEP_CUDA)
  lockstep_import_cuda()
endif()
