lockstep_wing(engine USES base options cluster LINKS lockstep_torch ${CMAKE_DL_LIBS})

# These are compiled with flags of their own.
set(vectorised comm/vector_kernels.cpp kernels/loops.cpp)
lockstep_folders(lockstep_engine data optim HOT)
lockstep_folders(lockstep_engine kernels kernels/convolution TOGETHER HOT EXCEPT ${vectorised})
lockstep_folders(lockstep_engine comm comm/transports gpu torch_compat TOGETHER HOT
                 EXCEPT ${vectorised})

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

# LibTorch's Gloo back end is compiled in, but Gloo's own headers are not shipped.
target_include_directories(lockstep_engine SYSTEM PRIVATE torch_compat/gloo_shim)
add_subdirectory(comm/mpi_plugin)
