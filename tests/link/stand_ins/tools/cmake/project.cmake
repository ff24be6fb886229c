# Does on the host what ESP-IDF's build does with a component.
project(kernel C)
include(${STAND_INS}/options.cmake)
read_options(sdkconfig.defaults)
file(WRITE ${CMAKE_BINARY_DIR}/start.c "void app_main(void);\nint main(void) { app_main(); }\n")

macro(idf_component_register)
  cmake_parse_arguments(given "" "" "SRCS;INCLUDE_DIRS" ${ARGN})
  get_filename_component(COMPONENT_LIB ${CMAKE_CURRENT_BINARY_DIR} NAME)
  add_library(${COMPONENT_LIB} STATIC ${given_SRCS})
  target_include_directories(${COMPONENT_LIB} PUBLIC ${given_INCLUDE_DIRS})
endmacro()

add_subdirectory(${EXTRA_COMPONENT_DIRS} component)
add_subdirectory(main)
target_link_libraries(main PUBLIC component m)
add_executable(firmware ${CMAKE_BINARY_DIR}/start.c)
target_link_libraries(firmware PRIVATE main)
