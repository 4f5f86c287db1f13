# Not part of `all`: ./dev bench builds those that it needs, and the target `benchmarks` all of them.
set(programs image_loader heavy_state tiny_run trainer_overhead)
foreach(program IN LISTS programs)
  add_executable(${program} ${program}.cpp)
  lockstep_compile_settings(${program})
  target_link_libraries(${program} PRIVATE lockstep::lockstep)
  if(NOT program STREQUAL image_loader)
    lockstep_use_torch_pch(${program})
  endif()
endforeach()

lockstep_program(all_reduce all_reduce.cpp)
lockstep_program(default_layout default_layout.cpp)
lockstep_use_torch_pch(default_layout)

add_custom_target(benchmarks)
add_dependencies(benchmarks ${programs} all_reduce default_layout)
