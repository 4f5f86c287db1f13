# lockstep._engine, for the Python that LOCKSTEP_PYTHON names. With the package's other files it
# forms PROJECT_BINARY_DIR/python, which can go on PYTHONPATH.
set(Python_EXECUTABLE ${LOCKSTEP_PYTHON})
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/find_torch.py
                OUTPUT_VARIABLE found OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
list(POP_FRONT found torch_python pybind11_include)

set(package ${PROJECT_BINARY_DIR}/python/lockstep)

# lockstep_python_module(TARGET NAME): the extension module lockstep.NAME, as yet without sources.
function(lockstep_python_module target name)
  Python_add_library(${target} MODULE WITH_SOABI)
  lockstep_compile_settings(${target})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${package})
  target_compile_options(${target} PRIVATE -fvisibility=hidden -idirafter${pybind11_include})
  # Debian keeps the real pyconfig.h where only its own compiler looks.
  if(Python_INCLUDE_DIRS MATCHES "^/usr/include/")
    target_compile_options(${target} PRIVATE -idirafter/usr/include)
  endif()
  # As options, since CMake could not order two environments' directories to suit their other libraries.
  get_filename_component(torch_python_dir ${torch_python} DIRECTORY)
  target_link_options(${target} PRIVATE LINKER:-rpath,${torch_python_dir} -L${torch_python_dir}
                                        LINKER:--as-needed)
  target_link_libraries(${target} PRIVATE -ltorch_python lockstep::core lockstep_internals lockstep_torch)
endfunction()

lockstep_python_module(lockstep_python _engine)
lockstep_view(lockstep_python)
lockstep_folders(lockstep_python .)
add_subdirectory(../image_job ${PROJECT_BINARY_DIR}/python/image_job)

file(CONFIGURE OUTPUT ${package}/torch-release CONTENT ${LOCKSTEP_TORCH_RELEASE})
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/python/lockstep
     ${PROJECT_SOURCE_DIR}/python/lockstep/*)
list(REMOVE_ITEM entries __pycache__)
foreach(entry IN LISTS entries)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/lockstep/${entry} ${package}/${entry} SYMBOLIC)
endforeach()
