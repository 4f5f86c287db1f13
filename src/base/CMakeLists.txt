lockstep_wing(base LINKS fmt::fmt nlohmann_json::nlohmann_json OpenSSL::Crypto Threads::Threads
                         CURL::libcurl ${CMAKE_DL_LIBS})
lockstep_folders(lockstep_base . os net HOT)
target_compile_definitions(lockstep_base PRIVATE LOCKSTEP_VERSION="${PROJECT_VERSION}")
target_include_directories(lockstep_base SYSTEM PRIVATE ${LOCKSTEP_UTFCPP_INCLUDE_DIR})
