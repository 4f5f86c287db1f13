# lockstep_embed_page(VARIABLE): joins this folder's files into the report's page, and sets VARIABLE
# to a source file that holds it.
function(lockstep_embed_page variable)
  set(folder ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  set(scripts elements.js axes.js chart.js classes.js media.js sections.js sweep.js main.js)
  foreach(name IN LISTS scripts ITEMS page.html style.css)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${folder}/${name})
  endforeach()

  set(script "")
  foreach(name IN LISTS scripts)
    file(READ ${folder}/${name} text)
    string(APPEND script "${text}\n")
  endforeach()
  file(READ ${folder}/style.css style)
  file(READ ${folder}/page.html page)
  string(CONFIGURE "${page}" page @ONLY)

  set(${variable} ${LOCKSTEP_GENERATED_DIR}/report_page.cpp PARENT_SCOPE)
  configure_file(${folder}/page.cpp.in ${LOCKSTEP_GENERATED_DIR}/report_page.cpp @ONLY)
endfunction()
