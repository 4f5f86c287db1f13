cmake_minimum_required(VERSION 3.25)
project(lockstep VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Multi-node PyTorch training for C++")

option(LOCKSTEP_BUILD_TESTS "Build the tests and examples" OFF)
option(LOCKSTEP_UNITY "Compile each folder as one file. OFF shows missing includes" ON)
option(LOCKSTEP_WERROR "Treat compiler warnings as errors" OFF)
set(LOCKSTEP_PYTHON "" CACHE FILEPATH "The Python, with torch, to build the package for. Empty: none")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

include(cmake/Dependencies.cmake)
include(cmake/Wings.cmake)

# Each wing may use only those before it.
foreach(wing base options cluster run engine train jobs vision cli)
  add_subdirectory(src/${wing})
endforeach()

include(cmake/Libraries.cmake)
if(LOCKSTEP_PYTHON)
  add_subdirectory(python/binding)
endif()

if(SKBUILD AND PROJECT_IS_TOP_LEVEL)
  include(cmake/Wheel.cmake)
else()
  include(cmake/Install.cmake)
endif()

if(LOCKSTEP_BUILD_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(bench/programs EXCLUDE_FROM_ALL)
  add_subdirectory(tests)
endif()
