# What the Python package holds beside its Python files, when scikit-build-core builds it.
set(native keras_cohort/native)

# A wheel holds no links, so the library has one name.
set_property(TARGET cohort PROPERTY VERSION)
set_property(TARGET cohort PROPERTY SOVERSION)
set_property(TARGET cohort cohort_command APPEND PROPERTY INSTALL_RPATH
             $ORIGIN ${cohort_foreign_folders})
install(TARGETS cohort cohort_command DESTINATION ${native})
install(FILES ${package}/native/api.h DESTINATION ${native})

# auditwheel copies and renames only the libraries that are linked. So each one that is loaded on
# first use gets an empty library that links it, and cohort loads that instead.
file(CONFIGURE OUTPUT empty.c CONTENT "typedef int empty;\n")
list(REMOVE_ITEM cohort_loaded mpi)
foreach(name IN LISTS cohort_loaded)
  add_library(cohort-${name} MODULE ${CMAKE_CURRENT_BINARY_DIR}/empty.c)
  target_link_options(cohort-${name} PRIVATE LINKER:--no-as-needed)
  target_link_libraries(cohort-${name} PRIVATE ${cohort_${name}_file})
  set_target_properties(cohort-${name} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS cohort-${name} DESTINATION ${native})
endforeach()
