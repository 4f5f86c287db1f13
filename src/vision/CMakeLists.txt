# Reaches the Trainer through the public headers alone, as a user's program does.
lockstep_wing(vision USES base options cluster run
              LINKS lockstep_torch ZLIB::ZLIB lockstep_image_libraries)
lockstep_folders(lockstep_vision files models job)
lockstep_folders(lockstep_vision datasets HOT)

# A codec whose library is missing gives way to its twin, which names the package.
set(left_out)
foreach(codec IN LISTS LOCKSTEP_MISSING_CODECS)
  file(GLOB sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} images/codecs/${codec}*.cpp)
  list(APPEND left_out ${sources})
  target_sources(lockstep_vision PRIVATE images/codecs/missing/${codec}.cpp)
endforeach()
if(NOT LOCKSTEP_UTF8PROC_FOUND)
  list(APPEND left_out listing/unicode.cpp)
  target_sources(lockstep_vision PRIVATE listing/missing/unicode.cpp)
endif()
# A fused multiply-add rounds differently, and not every processor has one.
lockstep_folders(lockstep_vision images+listing images/codecs HOT OPTIONS -ffp-contract=off
                 EXCEPT ${left_out})
