find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

# One GoogleTest program for each folder, linked to the wing that the folder is in. Its files are
# compiled together and unoptimised, since the test frameworks' headers cost more than the tests.
foreach(folder base options cluster/launchers cluster/link cluster/supervisor run/checkpoints
               run/tracking engine train jobs/submit jobs/sweep vision/files vision/images)
  string(REGEX REPLACE "/.*" "" wing ${folder})
  string(REPLACE / _ name ${folder})
  set(target ${name}_test)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${target} ${sources})
  lockstep_compile_settings(${target})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${LOCKSTEP_UNITY} UNITY_BUILD_BATCH_SIZE 0
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  target_compile_options(${target} PRIVATE -O0)
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_compile_definitions(${target} PRIVATE LOCKSTEP_TESTS_DIR="${PROJECT_SOURCE_DIR}/tests")
  target_link_libraries(${target} PRIVATE lockstep_${wing} GTest::gmock_main rapidcheck)
  if(wing STREQUAL vision) # It calls the public API, and a linker may pick any of its objects.
    target_link_libraries(${target} PRIVATE lockstep_train)
  endif()
  add_test(NAME ${name} COMMAND ${target})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT RC_PARAMS=seed=20 TIMEOUT 300)
endforeach()

# A processor with AVX-512 would otherwise never run the loops for AVX2.
add_test(NAME kernels_avx2 COMMAND engine_test --gtest_filter=Kernels.*)
set_tests_properties(kernels_avx2 PROPERTIES ENVIRONMENT ATEN_CPU_CAPABILITY=avx2 TIMEOUT 300)

add_subdirectory(vision/missing_codecs)
add_subdirectory(mutation)
