# The shared library and its CMake package. Its headers need only the standard library.

include(CMakePackageConfigHelpers)

add_library(burnish SHARED)
add_library(burnish::burnish ALIAS burnish)
target_link_libraries(burnish PRIVATE burnish_objects)
target_compile_features(burnish PUBLIC cxx_std_20)
target_include_directories(burnish PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# Source stays compatible between releases, but the option structures may grow.
set_target_properties(burnish PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/burnish)
write_basic_package_version_file(burnish-config-version.cmake COMPATIBILITY AnyNewerVersion)

install(TARGETS burnish EXPORT burnish_targets)
install(DIRECTORY include/burnish TYPE INCLUDE)
install(EXPORT burnish_targets NAMESPACE burnish:: FILE burnish-config.cmake
        DESTINATION ${package_dir})
install(FILES ${PROJECT_BINARY_DIR}/burnish-config-version.cmake DESTINATION ${package_dir})
