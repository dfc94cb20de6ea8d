# Lays the package out in the build tree as it is in a wheel, so that the tests import it from
# there: the Python files, and native/ with the library, the command and the API's declarations.
set(package ${CMAKE_CURRENT_BINARY_DIR}/keras_cohort)
file(MAKE_DIRECTORY ${package}/native)
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/keras_cohort keras_cohort/*)
list(REMOVE_ITEM entries __pycache__)
foreach(entry IN LISTS entries)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/keras_cohort/${entry} ${package}/${entry} SYMBOLIC)
endforeach()

# cffi reads plain declarations and knows the standard types, so the system's headers are empty here.
set(stand_ins ${CMAKE_CURRENT_BINARY_DIR}/empty)
foreach(header stdbool stddef stdint stdio)
  file(CONFIGURE OUTPUT ${stand_ins}/${header}.h CONTENT "")
endforeach()
file(GLOB_RECURSE headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/*.h)
add_custom_command(OUTPUT ${package}/native/api.h DEPENDS api.h ${headers} VERBATIM
                   COMMAND ${CMAKE_C_COMPILER} -E -P "-D__attribute__(x)=" -I${stand_ins}
                           -I${PROJECT_SOURCE_DIR}/include
                           ${CMAKE_CURRENT_SOURCE_DIR}/api.h -o ${package}/native/api.h)
add_custom_target(cohort_python ALL DEPENDS ${package}/native/api.h VERBATIM
  COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_FILE:cohort> ${package}/native/libcohort.so
  COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_FILE:cohort_command> ${package}/native/cohort)
add_dependencies(cohort_python cohort cohort_command)

if(SKBUILD)
  include(${PROJECT_SOURCE_DIR}/packaging/Wheel.cmake)
endif()
