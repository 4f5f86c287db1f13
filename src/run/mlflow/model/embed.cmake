# lockstep_embed_loader(VARIABLE): sets VARIABLE to a source file that holds classifier.py.
function(lockstep_embed_loader variable)
  set(folder ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${folder}/classifier.py)
  file(READ ${folder}/classifier.py loader)
  set(${variable} ${LOCKSTEP_GENERATED_DIR}/mlflow_loader.cpp PARENT_SCOPE)
  configure_file(${folder}/loader.cpp.in ${LOCKSTEP_GENERATED_DIR}/mlflow_loader.cpp @ONLY)
endfunction()
