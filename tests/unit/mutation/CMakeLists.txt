# The parsers of untrusted bytes, compiled once more under AddressSanitizer and UBSan. All else comes
# from the wings' libraries, whose own copies of the parsers lose to these, which the linker meets
# first.
file(GLOB tests CONFIGURE_DEPENDS *.cpp)
add_executable(mutation_test ${tests})
set_source_files_properties(${tests} PROPERTIES UNITY_GROUP tests)

function(sanitize group)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/src/)
  list(TRANSFORM ARGN APPEND .cpp)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  target_sources(mutation_test PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
endfunction()

sanitize(base base/json base/utf8 base/secrets base/net/framing base/net/message)
sanitize(text options/config_file cluster/launchers/host_list run/files/csv run/loggers/event_file)
sanitize(weights run/io/bytes run/weights/* run/checkpoints/manifest)
sanitize(images vision/images/codecs/*)
sanitize(datasets vision/files/idx vision/files/cifar vision/files/data_file)

set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
lockstep_compile_settings(mutation_test)
set_target_properties(mutation_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
target_compile_options(mutation_test PRIVATE -O0 ${sanitizers})
target_compile_definitions(mutation_test PRIVATE _GLIBCXX_ASSERTIONS
                           LOCKSTEP_TESTS_DIR="${PROJECT_SOURCE_DIR}/tests")
target_include_directories(mutation_test PRIVATE ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR}/..)
target_include_directories(mutation_test SYSTEM PRIVATE ${LOCKSTEP_UTFCPP_INCLUDE_DIR})
target_link_options(mutation_test PRIVATE ${sanitizers} LINKER:--allow-multiple-definition)
target_link_libraries(mutation_test PRIVATE lockstep_run lockstep_cluster lockstep_image_libraries
                                            GTest::gmock_main)
add_test(NAME mutation COMMAND mutation_test)
set_tests_properties(mutation PROPERTIES TIMEOUT 300)
