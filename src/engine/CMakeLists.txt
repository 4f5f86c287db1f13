lockstep_wing(engine USES base options cluster LINKS lockstep_torch ${CMAKE_DL_LIBS})

# These are compiled with flags of their own, or only for some builds of LibTorch.
set(vectorised comm/vector_kernels.cpp kernels/loops.cpp)
set(alternatives kernels/product_in_libtorch.cpp kernels/product_in_onednn.cpp)
lockstep_folders(lockstep_engine data optim kernels HOT EXCEPT ${alternatives} ${vectorised})
lockstep_folders(lockstep_engine comm comm/transports gpu torch_compat TOGETHER HOT
                 EXCEPT ${alternatives} ${vectorised})

target_sources(lockstep_engine PRIVATE ${vectorised})
# No fused multiply-adds, or ranks with AVX-512 and ranks with AVX2 would round updates differently.
set_source_files_properties(comm/vector_kernels.cpp PROPERTIES
  COMPILE_OPTIONS "-O3;-fno-math-errno;-ffp-contract=off")
set_source_files_properties(kernels/loops.cpp PROPERTIES COMPILE_OPTIONS -O3)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_sources(lockstep_engine PRIVATE kernels/wide/avx2.cpp kernels/wide/avx512.cpp)
  set_source_files_properties(kernels/wide/avx2.cpp PROPERTIES
    COMPILE_OPTIONS "-O3;-ffp-contract=fast;-mavx2;-mfma")
  set_source_files_properties(kernels/wide/avx512.cpp PROPERTIES
    COMPILE_OPTIONS "-O3;-ffp-contract=fast;-mavx512f;-mfma")
endif()

# Only the oneDNN beside LibTorch is sure to use the same OpenMP runtime.
if(EXISTS ${LOCKSTEP_TORCH_ROOT}/lib/libdnnl.so AND EXISTS ${LOCKSTEP_TORCH_ROOT}/include/oneapi/dnnl)
  target_sources(lockstep_engine PRIVATE kernels/product_in_onednn.cpp)
  target_link_libraries(lockstep_engine PRIVATE ${LOCKSTEP_TORCH_ROOT}/lib/libdnnl.so)
else()
  target_sources(lockstep_engine PRIVATE kernels/product_in_libtorch.cpp)
endif()

# LibTorch's Gloo back end is compiled in, but Gloo's own headers are not shipped.
target_include_directories(lockstep_engine SYSTEM PRIVATE torch_compat/gloo_shim)
add_subdirectory(comm/mpi_plugin)
