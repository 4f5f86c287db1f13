# What users link: three shared libraries of the wings' objects, and their union.

# lockstep_library(NAME FILE wings...): libFILE.so, as the target lockstep::NAME.
function(lockstep_library name file)
  set(target lockstep_${name}_shared)
  add_library(${target} SHARED)
  add_library(lockstep::${name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file} EXPORT_NAME ${name})
  foreach(wing IN LISTS ARGN)
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:lockstep_${wing}>)
  endforeach()
  target_link_libraries(${target} PRIVATE lockstep_third_party)
  target_link_options(${target} PRIVATE LINKER:--as-needed) # So each keeps only those that it calls.
  if(LOCKSTEP_WERROR) # Not always, since Clang's sanitizers leave their symbols undefined.
    target_link_options(${target} PRIVATE LINKER:--no-undefined)
  endif()
endfunction()

lockstep_library(core lockstep base options cluster run engine train)
target_compile_features(lockstep_core_shared PUBLIC cxx_std_20)
target_include_directories(lockstep_core_shared PUBLIC
                           $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(lockstep_core_shared PUBLIC lockstep::torch)
if(TARGET lockstep_mpi)
  add_dependencies(lockstep_core_shared lockstep_mpi) # Opened at run time, so nothing links it.
endif()

foreach(wing jobs vision)
  lockstep_library(${wing} lockstep_${wing} ${wing})
  target_link_libraries(lockstep_${wing}_shared PUBLIC lockstep::core)
endforeach()

# A program loads only the libraries that it calls. CMake would take a second "-Wl,--pop-state" for
# the one of lockstep::torch, and move it.
add_library(lockstep INTERFACE)
add_library(lockstep::lockstep ALIAS lockstep)
target_link_libraries(lockstep INTERFACE
  -Wl,--push-state,--as-needed lockstep::jobs lockstep::vision -Wl,-pop-state lockstep::core)
