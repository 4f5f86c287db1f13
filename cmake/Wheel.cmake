# What pip installs beside the package's Python files, in place of Install.cmake. The prefix is the
# package's own directory.
set(libraries lockstep_core_shared lockstep_jobs_shared lockstep_vision_shared)

# Where torch's libraries are in site-packages.
set(neighbours torch/lib)
if(TARGET lockstep_cuda)
  get_filename_component(site_packages ${LOCKSTEP_TORCH_ROOT} DIRECTORY)
  file(GLOB runtimes RELATIVE ${site_packages} ${site_packages}/nvidia/*/lib/libcudart.so*)
  list(TRANSFORM runtimes REPLACE "/[^/]*$" "")
  list(APPEND neighbours ${runtimes})

  execute_process(COMMAND ${LOCKSTEP_PYTHON} -c "import importlib.util, runpy
torch = importlib.util.find_spec('torch').submodule_search_locations[0]
print(runpy.run_path(torch + '/version.py')['cuda'].split('.')[0])"
                  OUTPUT_FILE ${PROJECT_BINARY_DIR}/cuda-release COMMAND_ERROR_IS_FATAL ANY)
  install(FILES ${PROJECT_BINARY_DIR}/cuda-release DESTINATION .)
endif()

# lockstep_install_in_package(DIRECTORY WAY_BACK targets...)
function(lockstep_install_in_package directory way_back)
  list(TRANSFORM neighbours PREPEND $ORIGIN/${way_back}/../)
  set_target_properties(${ARGN} PROPERTIES INSTALL_RPATH "$ORIGIN/${way_back}/lib;${neighbours}"
                                           INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS ${ARGN} DESTINATION ${directory})
endfunction()

lockstep_install_in_package(. . lockstep_python)
lockstep_install_in_package(bin .. lockstep_cli)
lockstep_install_in_package(lib .. ${libraries})
install(FILES ${PROJECT_BINARY_DIR}/python/lockstep/torch-release DESTINATION .)
