# The libraries that reading images needs, as the target lockstep_image_libraries. Any may be
# missing, unless the tests are built; LOCKSTEP_MISSING_CODECS lists the codecs that are.
include(CheckCXXSymbolExists)
include(CMakePushCheckState)

add_library(lockstep_image_libraries INTERFACE)

# Few distributions ship CMake files for utf8proc, libwebp or libheif.
find_path(LOCKSTEP_UTF8PROC_INCLUDE_DIR utf8proc.h)
find_library(LOCKSTEP_UTF8PROC_LIBRARY utf8proc)
set(LOCKSTEP_UTF8PROC_FOUND FALSE)
if(LOCKSTEP_UTF8PROC_INCLUDE_DIR AND LOCKSTEP_UTF8PROC_LIBRARY)
  set(LOCKSTEP_UTF8PROC_FOUND TRUE)
  target_include_directories(lockstep_image_libraries SYSTEM INTERFACE ${LOCKSTEP_UTF8PROC_INCLUDE_DIR})
  target_link_libraries(lockstep_image_libraries INTERFACE ${LOCKSTEP_UTF8PROC_LIBRARY})
else()
  lockstep_note_missing(utf8proc "take class names that are not ASCII")
endif()

# lockstep_codec(NAME IF variables... INCLUDES directories... LINKS libraries...)
set(LOCKSTEP_MISSING_CODECS)
function(lockstep_codec name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "IF;INCLUDES;LINKS")
  foreach(variable IN LISTS arg_IF)
    if(NOT ${variable})
      set(LOCKSTEP_MISSING_CODECS ${LOCKSTEP_MISSING_CODECS} ${name} PARENT_SCOPE)
      return()
    endif()
  endforeach()
  target_include_directories(lockstep_image_libraries SYSTEM INTERFACE ${arg_INCLUDES})
  target_link_libraries(lockstep_image_libraries INTERFACE ${arg_LINKS})
endfunction()

find_package(JPEG)
if(JPEG_FOUND) # Only libjpeg-turbo can decode a region.
  cmake_push_check_state(RESET)
  set(CMAKE_REQUIRED_LIBRARIES JPEG::JPEG)
  check_cxx_symbol_exists(jpeg_crop_scanline "cstdio;jpeglib.h" LOCKSTEP_JPEG_IS_TURBO)
  cmake_pop_check_state()
endif()
lockstep_codec(jpeg IF JPEG_FOUND LOCKSTEP_JPEG_IS_TURBO LINKS JPEG::JPEG)

find_package(PNG)
lockstep_codec(png IF PNG_FOUND LINKS PNG::PNG)

find_package(TIFF 4.5)
lockstep_codec(tiff IF TIFF_FOUND LINKS TIFF::TIFF)

find_package(GIF 5.1)
lockstep_codec(gif IF GIF_FOUND LINKS GIF::GIF)

find_path(LOCKSTEP_WEBP_INCLUDE_DIR webp/demux.h)
find_library(LOCKSTEP_WEBP_LIBRARY webp)
find_library(LOCKSTEP_WEBPDEMUX_LIBRARY webpdemux)
lockstep_codec(webp IF LOCKSTEP_WEBP_INCLUDE_DIR LOCKSTEP_WEBP_LIBRARY LOCKSTEP_WEBPDEMUX_LIBRARY
               INCLUDES ${LOCKSTEP_WEBP_INCLUDE_DIR}
               LINKS ${LOCKSTEP_WEBPDEMUX_LIBRARY} ${LOCKSTEP_WEBP_LIBRARY})

# Only its header, of 1.13 or later: the library is opened at run time.
find_path(LOCKSTEP_HEIF_INCLUDE_DIR libheif/heif.h)
if(LOCKSTEP_HEIF_INCLUDE_DIR)
  file(STRINGS ${LOCKSTEP_HEIF_INCLUDE_DIR}/libheif/heif_version.h heif_is_recent
       REGEX "define LIBHEIF_VERSION \"1\\.(1[3-9]|[2-9][0-9])\\.")
endif()
lockstep_codec(heif IF LOCKSTEP_HEIF_INCLUDE_DIR heif_is_recent
               INCLUDES ${LOCKSTEP_HEIF_INCLUDE_DIR} LINKS ${CMAKE_DL_LIBS})

if(LOCKSTEP_MISSING_CODECS)
  list(JOIN LOCKSTEP_MISSING_CODECS ", " missing_codecs)
  lockstep_note_missing("the libraries for ${missing_codecs}" "read such images")
endif()
