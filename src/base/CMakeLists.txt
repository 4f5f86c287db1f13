lockstep_wing(base LINKS fmt::fmt nlohmann_json::nlohmann_json OpenSSL::Crypto Threads::Threads
                         $<TARGET_NAME_IF_EXISTS:CURL::libcurl> ${CMAKE_DL_LIBS})
set(left_out)
if(NOT CURL_FOUND) # Its twin names the package.
  set(left_out net/http.cpp)
  target_sources(lockstep_base PRIVATE net/missing/http.cpp)
endif()
lockstep_folders(lockstep_base . os net HOT EXCEPT ${left_out})
target_compile_definitions(lockstep_base PRIVATE LOCKSTEP_VERSION="${PROJECT_VERSION}")
target_include_directories(lockstep_base SYSTEM PRIVATE ${LOCKSTEP_UTFCPP_INCLUDE_DIR})
