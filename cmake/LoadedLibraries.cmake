# Libraries that are loaded on first use (src/base/library.h). Only their headers go into the build,
# with a row for each in libraries.inc that says which files to try.
set(cohort_system_folders "^(/usr)?/lib(64)?(/${CMAKE_LIBRARY_ARCHITECTURE}|/gcc/.*)?$")
set(cohort_loaded) # the names of those that were found; cohort_NAME_file is each one's file
set(cohort_loaded_rows "")

# Names a library by the SONAME of its `file`, which is the version that its headers describe. The
# other arguments are the folders of those headers. `package` is what an error tells users to install.
function(cohort_load name package file)
  execute_process(COMMAND ${CMAKE_OBJDUMP} -p ${file} OUTPUT_VARIABLE headers ERROR_QUIET)
  if(NOT headers MATCHES "SONAME +([^\n]+)")
    message(FATAL_ERROR "cohort needs ${name} as a shared library, which ${file} is not")
  endif()
  set(files ${CMAKE_MATCH_1})
  get_filename_component(file ${file} REALPATH)
  get_filename_component(folder ${file} DIRECTORY)
  # The loader would not find one outside the system's folders, such as a cluster's own MPI.
  if(NOT folder MATCHES "${cohort_system_folders}" AND NOT CMAKE_CROSSCOMPILING)
    list(PREPEND files ${folder}/${files})
  endif()
  # A wheel brings copies; see packaging/Wheel.cmake. The system's libcurl still comes first, because
  # it knows where the certificates are. MPI must be the launcher's, so it is never copied.
  if(SKBUILD AND name STREQUAL "curl")
    list(APPEND files libcohort-curl.so)
  elseif(SKBUILD AND NOT name STREQUAL "mpi")
    list(PREPEND files libcohort-${name}.so)
  endif()
  list(JOIN files "\", \"" files)
  target_include_directories(cohort_dependencies SYSTEM INTERFACE ${ARGN})
  set(cohort_loaded_rows "${cohort_loaded_rows}{\"${name}\", \"${package}\", {\"${files}\"}},\n"
      PARENT_SCOPE)
  set(cohort_loaded ${cohort_loaded} ${name} PARENT_SCOPE)
  set(cohort_${name}_file ${file} PARENT_SCOPE)
endfunction()

# The same for the first library of the pkg-config module that was found as cohort_NAME.
macro(cohort_load_module name package)
  list(GET cohort_${name}_LINK_LIBRARIES 0 first_library)
  cohort_load(${name} ${package} ${first_library} ${cohort_${name}_INCLUDE_DIRS})
endmacro()

# The same for a library with a fixed SONAME, which need not be installed yet.
macro(cohort_load_soname name package soname)
  find_library(cohort_${name}_library ${soname})
  if(cohort_${name}_library)
    cohort_load(${name} ${package} ${cohort_${name}_library})
  else()
    string(APPEND cohort_loaded_rows "{\"${name}\", \"${package}\", {\"${soname}\"}},\n")
  endif()
endmacro()
