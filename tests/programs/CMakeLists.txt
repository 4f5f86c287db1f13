# One program, written against the public API, that the tests in e2e/ run in many ways.
add_executable(scenario main.cpp data_scenarios.cpp fault_scenarios.cpp metric_scenarios.cpp
                        logger_scenarios.cpp numeric_scenarios.cpp optimizer_scenarios.cpp
                        resume_scenarios.cpp strategy_scenarios.cpp)
lockstep_compile_settings(scenario)
target_link_libraries(scenario PRIVATE lockstep::lockstep)
lockstep_use_torch_pch(scenario)
set_target_properties(scenario PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

add_executable(image_tensors image_tensors.cpp)
lockstep_compile_settings(image_tensors)
target_link_libraries(image_tensors PRIVATE lockstep::lockstep)
set_target_properties(image_tensors PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

add_executable(cuda_check cuda_check.cpp)
lockstep_compile_settings(cuda_check)
target_link_libraries(cuda_check PRIVATE lockstep_engine)
set_target_properties(cuda_check PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
