set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The cohort authors")
set(CPACK_PACKAGE_DESCRIPTION
    "One library and one command do the job of Keras's fit and TensorFlow's
tf.distribute and tf.data, with no Python at run time. This package has the
command, the shared and static libraries, the headers and the manual.")
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ
    GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")

# dpkg-shlibdeps cannot see the libraries that are loaded on first use. Every model file needs HDF5.
set(recommended libfarmhash0 libhighwayhash0 ca-certificates ${cohort_mpi_package})
set(suggested dataset-fashion-mnist pkg-config)
foreach(name IN LISTS cohort_loaded)
  # With a merged /usr, dpkg may know the file under either path.
  string(REGEX REPLACE "^/usr/" "*/" pattern ${cohort_${name}_file})
  execute_process(COMMAND dpkg-query --search ${pattern} OUTPUT_VARIABLE owner ERROR_QUIET)
  string(REGEX MATCH "^[^:]+" owner "${owner} ")
  string(STRIP "${owner}" owner)
  if(name STREQUAL hdf5)
    set(CPACK_DEBIAN_PACKAGE_DEPENDS ${owner})
  else()
    list(APPEND recommended ${owner})
  endif()
endforeach()
list(REMOVE_DUPLICATES recommended)
list(JOIN recommended ", " CPACK_DEBIAN_PACKAGE_RECOMMENDS)
list(JOIN suggested ", " CPACK_DEBIAN_PACKAGE_SUGGESTS)

set(CPACK_VERBATIM_VARIABLES ON)
include(CPack)
