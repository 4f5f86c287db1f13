# What is built where no optional library is installed.
set(codecs ${PROJECT_SOURCE_DIR}/src/vision/images/codecs)
file(GLOB twins CONFIGURE_DEPENDS ${codecs}/missing/*.cpp
                                  ${PROJECT_SOURCE_DIR}/src/vision/listing/missing/*.cpp
                                  ${PROJECT_SOURCE_DIR}/src/base/net/missing/*.cpp)
add_executable(missing_codecs_test missing_codecs_test.cpp ${twins} ${codecs}/bmp.cpp
                                   ${codecs}/decoder.cpp ${codecs}/pnm.cpp)
lockstep_compile_settings(missing_codecs_test)
set_target_properties(missing_codecs_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
target_compile_options(missing_codecs_test PRIVATE -O0)
target_include_directories(missing_codecs_test PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(missing_codecs_test PRIVATE lockstep_base GTest::gmock_main)
# The twin of http.cpp comes first, and so wins over the real one in lockstep_base.
target_link_options(missing_codecs_test PRIVATE LINKER:--allow-multiple-definition)
add_test(NAME missing_codecs COMMAND missing_codecs_test)
