# The site's own wrapper builds the plug-in, since only it is sure to suit the site's MPI.
find_program(LOCKSTEP_MPICC mpicc DOC "The MPI compiler wrapper for the MPI plug-in")
include(GNUInstallDirs)
if(LOCKSTEP_MPICC)
  # Debian's openmpi-bin has the wrapper without the headers.
  execute_process(COMMAND ${LOCKSTEP_MPICC} -E ${CMAKE_CURRENT_SOURCE_DIR}/mpi_plugin.c
                  RESULT_VARIABLE mpicc_status OUTPUT_QUIET ERROR_QUIET)
  if(NOT mpicc_status EQUAL 0)
    message(STATUS "${LOCKSTEP_MPICC} cannot find mpi.h, so the MPI plug-in is not built")
  endif()
endif()
if(LOCKSTEP_MPICC AND mpicc_status EQUAL 0)
  set(plugin ${PROJECT_BINARY_DIR}/lib/liblockstep_mpi.so)
  add_custom_command(OUTPUT ${plugin}
    COMMAND ${CMAKE_COMMAND} -E make_directory ${PROJECT_BINARY_DIR}/lib
    COMMAND ${LOCKSTEP_MPICC} -shared -fPIC -O2 -Wall -Wextra
            ${CMAKE_CURRENT_SOURCE_DIR}/mpi_plugin.c -o ${plugin}
    DEPENDS mpi_plugin.c mpi_plugin.h VERBATIM)
  add_custom_target(lockstep_mpi ALL DEPENDS ${plugin})
  install(PROGRAMS ${plugin} DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
install(FILES mpi_plugin.c mpi_plugin.h DESTINATION ${CMAKE_INSTALL_DATADIR}/lockstep/mpi_plugin)
