include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# The loader must find a dependency that is not the system's.
set_property(TARGET cohort cohort_command APPEND PROPERTY INSTALL_RPATH ${cohort_foreign_folders})
set_target_properties(cohort_static PROPERTIES EXCLUDE_FROM_ALL OFF)
install(TARGETS cohort cohort_static EXPORT cohort INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS cohort_command)
install(DIRECTORY ../include/cohort TYPE INCLUDE)

set(documents ${CMAKE_INSTALL_DATAROOTDIR}/doc/cohort)
install(FILES ../README.md ../CONTRIBUTING.md ../LICENSE DESTINATION ${documents})
install(DIRECTORY ../docs ../examples DESTINATION ${documents} PATTERN CMakeLists.txt EXCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/cohort)
install(EXPORT cohort NAMESPACE cohort:: FILE cohortConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(cohortConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/cohortConfigVersion.cmake DESTINATION ${package_folder})

# Paths start from the file's own folder, so that the whole tree can be moved.
file(RELATIVE_PATH headers_from_libraries ${CMAKE_INSTALL_FULL_LIBDIR}
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN cohort_static_flags " " static_flags)
configure_file(cohort.pc.in cohort.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/cohort.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# These two are written by a program that has to run here.
if(NOT CMAKE_CROSSCOMPILING OR CMAKE_CROSSCOMPILING_EMULATOR)
  add_executable(cohort_describe describe.c)
  target_include_directories(cohort_describe PRIVATE ../cli)
  target_link_libraries(cohort_describe PRIVATE cohort_cli)
  cohort_strict(cohort_describe)
  foreach(file cohort.1 cohort.bash)
    add_custom_command(OUTPUT ${file} DEPENDS cohort_describe ${file}.in VERBATIM
                       COMMAND cohort_describe ${CMAKE_CURRENT_SOURCE_DIR}/${file}.in ${file})
  endforeach()
  add_custom_target(cohort_descriptions ALL DEPENDS cohort.1 cohort.bash)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/cohort.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/cohort.bash RENAME cohort
          DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/bash-completion/completions)
endif()

if(is_top_level)
  include(Debian.cmake)
endif()
