# Generated paths that compile commands name. They sit at the top of the build tree, so that the
# commands, and with them ccache's keys, do not depend on where a parent project puts lockstep's.
set(LOCKSTEP_GENERATED_DIR ${CMAKE_BINARY_DIR}/lockstep-wings)

# Settings shared by everything that this project compiles. Programs are position-independent too,
# since one precompiled header serves them all.
function(lockstep_compile_settings target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_compile_options(${target} PRIVATE -fPIC -Wall -Wextra -Wno-missing-field-initializers
    $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage> # GCC takes a unity group's files for headers.
    $<$<BOOL:${LOCKSTEP_WERROR}>:-Werror>)
endfunction()

# The headers of all wings and the libraries behind them, for this project's own programs.
add_library(lockstep_internals INTERFACE)
# Those libraries alone.
add_library(lockstep_third_party INTERFACE)
target_link_libraries(lockstep_internals INTERFACE lockstep_third_party)

# lockstep_view(TARGET): lets TARGET include this folder of src/ as "folder/header.h", through a
# directory that holds nothing else. So a wing can include only the wings that it uses.
function(lockstep_view target)
  get_filename_component(wing ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  set(view ${LOCKSTEP_GENERATED_DIR}/${wing})
  file(MAKE_DIRECTORY ${view})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${view}/${wing} SYMBOLIC)
  target_include_directories(${target} PUBLIC ${view})
  target_include_directories(lockstep_internals INTERFACE ${view})
endfunction()

# lockstep_wing(NAME USES wings... LINKS libraries...): the static library lockstep_NAME, whose
# objects are also part of one of Libraries.cmake's. lockstep_folders gives it its sources.
function(lockstep_wing name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "USES;LINKS")
  set(target lockstep_${name})
  list(TRANSFORM arg_USES PREPEND lockstep_)
  add_library(${target} STATIC)
  lockstep_compile_settings(${target})
  lockstep_view(${target})
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${target} PUBLIC ${arg_USES} ${arg_LINKS})
  target_link_libraries(lockstep_third_party INTERFACE ${arg_LINKS})
endfunction()

# lockstep_folders(TARGET folders... [TOGETHER] [HOT] [OPTIONS flags...] [EXCEPT files...])
#
# Adds every source of each folder to TARGET, as one translation unit: most of a file's cost is in
# the headers that its neighbours need too. Small folders may share a unit, TOGETHER. Code that is
# not HOT, that is, not run for each step or sample, is optimised less, which compiles faster.
function(lockstep_folders target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "HOT;TOGETHER" "" "OPTIONS;EXCEPT")
  if(NOT arg_HOT)
    # At -O1, GCC takes the value of an empty std::optional for an uninitialised one.
    list(APPEND arg_OPTIONS $<$<CONFIG:Release>:-O1> $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  endif()
  get_filename_component(wing ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  set(units ${arg_UNPARSED_ARGUMENTS})
  if(arg_TOGETHER)
    string(JOIN + units ${units})
  endif()
  foreach(unit IN LISTS units)
    string(REPLACE + ";" folders ${unit})
    list(TRANSFORM folders APPEND /*.cpp OUTPUT_VARIABLE patterns)
    file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${patterns})
    list(TRANSFORM sources REPLACE "^\\./" "")
    list(REMOVE_ITEM sources "" ${arg_EXCEPT})
    if(LOCKSTEP_UNITY)
      list(TRANSFORM sources REPLACE ".+" "#include \"${wing}/\\0\"  // NOLINT(bugprone-suspicious-include)\n")
      string(JOIN "" text ${sources})
      list(GET folders 0 first)
      string(REGEX REPLACE "/\\.$" "" name ${wing}/${first})
      string(REPLACE / - name ${name})
      set(sources ${LOCKSTEP_GENERATED_DIR}/unity/${name}.cpp)
      file(CONFIGURE OUTPUT ${sources} CONTENT "${text}")
    endif()
    target_sources(${target} PRIVATE ${sources})
    set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS "${arg_OPTIONS}")
  endforeach()
endfunction()

# lockstep_program(TARGET sources...): a program on the shared libraries that may use any wing.
function(lockstep_program target)
  add_executable(${target} ${ARGN})
  lockstep_compile_settings(${target})
  target_link_libraries(${target} PRIVATE lockstep::lockstep lockstep_internals lockstep_torch)
  target_link_options(${target} PRIVATE LINKER:--as-needed)
endfunction()

# lockstep_use_torch_pch(TARGET): each source starts with the precompiled <torch/torch.h>, as suits
# a program that includes <lockstep/lockstep.h>. The target must keep the project's optimisation
# level, or the compiler refuses the header.
function(lockstep_use_torch_pch target)
  target_link_libraries(${target} PRIVATE lockstep_torch fmt::fmt)
  if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
    target_precompile_headers(${target} REUSE_FROM lockstep_torch_pch)
  endif()
endfunction()

add_subdirectory(${CMAKE_CURRENT_LIST_DIR}/pch ${LOCKSTEP_GENERATED_DIR}/pch)
