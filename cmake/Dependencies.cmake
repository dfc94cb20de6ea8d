find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS C)
find_package(PkgConfig REQUIRED)

add_library(cohort_dependencies INTERFACE)
target_link_libraries(cohort_dependencies INTERFACE Threads::Threads OpenMP::OpenMP_C m)

# Links the pkg-config module, or stops with the Debian package that has it.
function(cohort_require module package)
  string(MAKE_C_IDENTIFIER "${module}" name)
  pkg_check_modules(${name} QUIET IMPORTED_TARGET GLOBAL ${module})
  if(NOT ${name}_FOUND)
    message(FATAL_ERROR "cohort needs ${module}: install ${package}")
  endif()
  target_link_libraries(cohort_dependencies INTERFACE PkgConfig::${name})
endfunction()

cohort_require(zlib zlib1g-dev)
cohort_require(json-c libjson-c-dev)
cohort_require(libzip libzip-dev)
cohort_require(hdf5 libhdf5-dev)

# Only oneDNN's x86-64 code is faster than ours anywhere. Its own CMake package is not used, because
# Debian's asks for OpenCL's development files.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  find_path(DNNL_INCLUDE_DIR dnnl.h)
  find_library(DNNL_LIBRARY dnnl)
  if(NOT DNNL_INCLUDE_DIR OR NOT DNNL_LIBRARY)
    message(FATAL_ERROR "cohort needs oneDNN: install libdnnl-dev")
  endif()
  target_include_directories(cohort_dependencies SYSTEM INTERFACE ${DNNL_INCLUDE_DIR})
  target_link_libraries(cohort_dependencies INTERFACE ${DNNL_LIBRARY})
  target_compile_definitions(cohort_dependencies INTERFACE COHORT_HAS_ONEDNN)
endif()

option(COHORT_MPI "Work with other processes over MPI, if it is installed" ON)
if(COHORT_MPI)
  find_package(MPI COMPONENTS C)
endif()
if(COHORT_MPI AND MPI_C_FOUND)
  target_link_libraries(cohort_dependencies INTERFACE MPI::MPI_C)
  target_compile_definitions(cohort_dependencies INTERFACE COHORT_HAS_MPI)
  set(cohort_has_mpi ON)
endif()
