if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
  message(FATAL_ERROR "${CMAKE_CXX_COMPILER} is GCC ${CMAKE_CXX_COMPILER_VERSION}. "
                      "Name GCC 12 or later in the variable CXX.")
endif()

find_package(Threads REQUIRED)
find_package(fmt QUIET)
find_package(nlohmann_json QUIET)
find_package(yaml-cpp QUIET)
find_path(LOCKSTEP_UTFCPP_INCLUDE_DIR utf8.h PATH_SUFFIXES utf8cpp)
find_package(OpenSSL COMPONENTS Crypto)
find_package(ZLIB)
# Debian's CMake files for libzip fail unless its command-line tools are installed too.
find_path(LOCKSTEP_ZIP_INCLUDE_DIR zip.h)
find_library(LOCKSTEP_ZIP_LIBRARY zip)

# lockstep_require(VARIABLE=DEBIAN_PACKAGE...): one message names all that are missing.
function(lockstep_require)
  set(missing "")
  foreach(pair IN LISTS ARGN)
    string(REGEX MATCH "(.*)=(.*)" pair ${pair})
    if(NOT ${CMAKE_MATCH_1})
      list(APPEND missing ${CMAKE_MATCH_2})
    endif()
  endforeach()
  if(missing)
    list(REMOVE_DUPLICATES missing)
    list(JOIN missing " " missing)
    message(FATAL_ERROR "Libraries that lockstep needs were not found. Add their prefix to "
                        "CMAKE_PREFIX_PATH or, on Debian or Ubuntu:\n sudo apt-get install ${missing}")
  endif()
endfunction()

lockstep_require(fmt_FOUND=libfmt-dev nlohmann_json_FOUND=nlohmann-json3-dev
                 yaml-cpp_FOUND=libyaml-cpp-dev LOCKSTEP_UTFCPP_INCLUDE_DIR=libutfcpp-dev
                 OPENSSL_FOUND=libssl-dev ZLIB_FOUND=zlib1g-dev
                 LOCKSTEP_ZIP_INCLUDE_DIR=libzip-dev LOCKSTEP_ZIP_LIBRARY=libzip-dev)

# lockstep_note_missing(PACKAGE CONSEQUENCE): for an optional library that was not found.
function(lockstep_note_missing package consequence)
  if(LOCKSTEP_BUILD_TESTS)
    message(FATAL_ERROR "The tests need ${package}; see docs/install.md")
  endif()
  message(WARNING "Without ${package}, this build will not ${consequence}; see docs/install.md")
endfunction()

find_package(CURL)
if(NOT CURL_FOUND)
  lockstep_note_missing(libcurl "reach an MLflow server or download anything")
endif()

add_library(lockstep_libzip INTERFACE)
target_include_directories(lockstep_libzip SYSTEM INTERFACE ${LOCKSTEP_ZIP_INCLUDE_DIR})
target_link_libraries(lockstep_libzip INTERFACE ${LOCKSTEP_ZIP_LIBRARY})
include(${CMAKE_CURRENT_LIST_DIR}/ImageLibraries.cmake)

if(NOT TARGET yaml-cpp::yaml-cpp) # Before 0.8.
  add_library(yaml-cpp::yaml-cpp ALIAS yaml-cpp)
endif()

include(${CMAKE_CURRENT_LIST_DIR}/LockstepTorch.cmake)
if(LOCKSTEP_TORCH_PROBLEM)
  message(FATAL_ERROR "${LOCKSTEP_TORCH_PROBLEM}")
endif()
message(STATUS "Using LibTorch ${LOCKSTEP_TORCH_RELEASE} in ${LOCKSTEP_TORCH_ROOT}")

# What a layer that uses LibTorch links.
add_library(lockstep_torch INTERFACE)
target_link_libraries(lockstep_torch INTERFACE lockstep::torch)
target_compile_definitions(lockstep_torch INTERFACE USE_DISTRIBUTED USE_C10D_GLOO)
# PyTorch's own builds carry fmt's headers, which hide the system's, but not its library.
if(EXISTS ${LOCKSTEP_TORCH_ROOT}/include/fmt AND NOT EXISTS ${LOCKSTEP_TORCH_ROOT}/lib/libfmt.so)
  target_compile_definitions(lockstep_torch INTERFACE FMT_HEADER_ONLY=1)
endif()
