# lockstep._image_job: the program's train, predict and test, for models that are Python code. It is
# apart from the engine's module, so that a Lightning script loads no image library.
lockstep_python_module(lockstep_image_job _image_job)
target_sources(lockstep_image_job PRIVATE module.cpp)
foreach(command train predict test)
  target_sources(lockstep_image_job PRIVATE ${PROJECT_SOURCE_DIR}/src/cli/${command}.cpp)
endforeach()
set_target_properties(lockstep_image_job PROPERTIES UNITY_BUILD ${LOCKSTEP_UNITY})
target_compile_options(lockstep_image_job PRIVATE -O0)
target_link_libraries(lockstep_image_job PRIVATE lockstep::vision)
