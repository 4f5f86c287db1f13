include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# The installed tree may be moved as a whole; the libraries that it was built with stay in place.
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set(libraries lockstep_core_shared lockstep_jobs_shared lockstep_vision_shared)
set_target_properties(${libraries} lockstep_cli PROPERTIES INSTALL_RPATH "$ORIGIN/${bin_to_lib}"
                                                           INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS ${libraries} lockstep EXPORT lockstep
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS lockstep_cli)
install(DIRECTORY include/lockstep TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)

set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/lockstep)
configure_file(cmake/lockstepConfig.cmake.in cmake/lockstepConfig.cmake @ONLY)
write_basic_package_version_file(cmake/lockstepConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT lockstep NAMESPACE lockstep:: FILE lockstepTargets.cmake DESTINATION ${config_dir})
install(FILES cmake/LockstepTorch.cmake
              ${PROJECT_BINARY_DIR}/cmake/lockstepConfig.cmake
              ${PROJECT_BINARY_DIR}/cmake/lockstepConfigVersion.cmake
        DESTINATION ${config_dir})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_SYSTEM_NAME torch${LOCKSTEP_TORCH_RELEASE}-linux-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_VERBATIM_VARIABLES ON)
  include(CPack)
endif()
