# One program, written against the public API, that the tests in e2e/ run in many ways.
file(GLOB scenarios CONFIGURE_DEPENDS *_scenarios.cpp)
add_executable(scenario main.cpp ${scenarios})
lockstep_compile_settings(scenario)
target_link_libraries(scenario PRIVATE lockstep::core)
lockstep_use_torch_pch(scenario)
set_target_properties(scenario PROPERTIES UNITY_BUILD ${LOCKSTEP_UNITY} UNITY_BUILD_BATCH_SIZE 0
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

add_executable(image_tensors image_tensors.cpp)
lockstep_compile_settings(image_tensors)
target_link_libraries(image_tensors PRIVATE lockstep::vision)
set_target_properties(image_tensors PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
