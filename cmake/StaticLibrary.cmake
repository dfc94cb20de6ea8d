# An ordinary archive would put every internal name into the user's program. This one holds a single
# object, in which only the public symbols are still global.
set(whole_object ${PROJECT_BINARY_DIR}/cohort.o)
add_custom_command(OUTPUT ${whole_object} DEPENDS cohort_internal VERBATIM
                   COMMAND ${CMAKE_LINKER} -r --whole-archive $<TARGET_FILE:cohort_internal>
                           -o ${whole_object}
                   COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${whole_object})
add_library(cohort_static STATIC EXCLUDE_FROM_ALL ${whole_object})
add_library(cohort::static ALIAS cohort_static)
set_target_properties(cohort_static PROPERTIES OUTPUT_NAME cohort EXPORT_NAME static
                      LINKER_LANGUAGE C)
target_include_directories(cohort_static INTERFACE
                           $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)

# A library that every linker finds goes by its name, which holds on other machines too.
set(cohort_static_flags)
set(cohort_foreign_folders)
foreach(library IN LISTS cohort_linked)
  set(name ${library})
  if(IS_ABSOLUTE ${library})
    get_filename_component(folder ${library} DIRECTORY)
    string(REGEX REPLACE ".*/lib([^/]*)\\.(a|so[.0-9]*)$" "\\1" name ${library})
    if(folder MATCHES "${cohort_system_folders}")
      set(library ${name})
    else()
      list(APPEND cohort_static_flags -L${folder})
      get_filename_component(file ${library} REALPATH)
      get_filename_component(folder ${file} DIRECTORY)
      list(APPEND cohort_foreign_folders ${folder})
    endif()
  endif()
  list(APPEND cohort_static_flags -l${name})
  target_link_libraries(cohort_static INTERFACE ${library})
endforeach()
list(REMOVE_DUPLICATES cohort_static_flags)
list(FILTER cohort_foreign_folders EXCLUDE REGEX "${cohort_system_folders}")
