idf_component_register(SRCS $units INCLUDE_DIRS src)

foreach(macro TRACE SMALL_CODE)
  if(CONFIG_OMTOOLKIT_${NAME}_$${macro})
    target_compile_definitions($${COMPONENT_LIB} PUBLIC ${NAME}_$${macro})
  endif()
endforeach()

# A new project is compiled for debugging, and the model would be many times slower.
if(NOT CONFIG_OMTOOLKIT_${NAME}_SMALL_CODE)
  target_compile_options($${COMPONENT_LIB} PRIVATE -O2)
endif()
