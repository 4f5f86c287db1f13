# What pip installs beside the package's Python files, in place of Install.cmake. The prefix is the
# package's own directory.
set(libraries lockstep_core_shared lockstep_jobs_shared lockstep_vision_shared)

# lockstep_install_in_package(DIRECTORY WAY_BACK targets...)
function(lockstep_install_in_package directory way_back)
  set(torch $ORIGIN/${way_back}/../torch/lib)
  set_target_properties(${ARGN} PROPERTIES INSTALL_RPATH "$ORIGIN/${way_back}/lib;${torch}"
                                           INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS ${ARGN} DESTINATION ${directory})
endfunction()

lockstep_install_in_package(. . lockstep_python lockstep_image_job)
lockstep_install_in_package(bin .. lockstep_cli)
lockstep_install_in_package(lib .. ${libraries})
install(FILES ${PROJECT_BINARY_DIR}/python/lockstep/torch-release DESTINATION .)
