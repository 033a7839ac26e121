cmake_minimum_required(VERSION 3.22)
project(burnish VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Compresses language models for vLLM and transformers")

option(BURNISH_BUILD_TESTS "Build the tests and benchmarks" OFF)
option(BURNISH_BUILD_PYTHON "Build the extension module of the Python package" OFF)
option(BURNISH_BUILD_LIBRARY "Build and install the shared library beside the executable" ON)
option(BURNISH_INSTRUMENT_READERS "Build the fuzzer with coverage and sanitizers; needs Clang" OFF)
option(BURNISH_CUDA "Build the CUDA back end, if nvcc is found" ON)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")  # Hot loops are written in SIMD already.

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/merge.cmake)

# Contracting a multiply and an add would change scales and codes, which are byte-exact.
set(cxx_options -ffp-contract=off -Wall -Wextra -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # False alarms inside std::string, whose own pragmas a precompiled header forgets.
  list(APPEND cxx_options -Wno-restrict -Wno-stringop-overflow -Wno-stringop-overread
                          -Wno-array-bounds)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${cxx_options}>")

# The facts about architectures become a string literal.
set(facts_file src/burnish/quant/names/architectures.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${facts_file})
file(READ ${facts_file} facts)
file(CONFIGURE OUTPUT generated/quant/names/architectures.inc CONTENT "R\"json(@facts@)json\"\n" @ONLY)

add_library(burnish_headers INTERFACE)
target_include_directories(burnish_headers INTERFACE include src/burnish)
target_link_libraries(burnish_headers INTERFACE fmt::fmt nlohmann_json::nlohmann_json)

include(cmake/cuda.cmake)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/burnish/*.cpp)
list(FILTER core_sources EXCLUDE REGEX /backend/cuda/nvidia/)
file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
# The entries of a registry name their functions alike, a kernel includes itself, and a benchmark
# replaces the threads.
set(apart "/((algorithms|families|formats|configs|backend/cpu)/[^/]*|architecture.cpp|version.cpp|threads.cpp)$")
set(apart_sources ${core_sources})
set(mergeable_sources ${core_sources})
list(FILTER apart_sources INCLUDE REGEX ${apart})
list(FILTER mergeable_sources EXCLUDE REGEX ${apart})
merge_sources(merged_sources ${mergeable_sources})
add_library(burnish_objects OBJECT ${merged_sources} ${apart_sources})
target_link_libraries(burnish_objects
  PUBLIC burnish_headers
  PRIVATE burnish_gpu PkgConfig::highway PkgConfig::openblas PkgConfig::pcre2 PkgConfig::yaml
          PkgConfig::xxhash TBB::tbb)
# Nothing in these is hot, and they compile in three quarters of the time.
set(cold_sources ${cli_sources} ${apart_sources} ${merged_sources})
list(FILTER cold_sources INCLUDE REGEX "/(cli/|families/|merged/(check|recipe|planning|runtimes|report)_)[^/]*$")
set_property(SOURCE ${cold_sources} APPEND PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
set_source_files_properties(src/burnish/quant/names/architecture.cpp PROPERTIES
  INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR}/generated)
set_source_files_properties(src/burnish/base/version.cpp PROPERTIES
  COMPILE_DEFINITIONS BURNISH_VERSION="${PROJECT_VERSION}")
# The kernels keep vectors in arrays, which needs a size known when compiling: no SVE or RVV.
target_compile_definitions(PkgConfig::highway INTERFACE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")

# A quarter of the time would go into parsing these. ccache needs the presets' CCACHE_SLOPPINESS.
set(usual_headers <algorithm> <array> <cmath> <filesystem> <fmt/format.h> <functional> <map>
                  <memory> <numeric> <optional> <random> <set> <span> <variant> <vector>)
target_precompile_headers(burnish_objects PRIVATE ${usual_headers})
# After such a header, GCC's target pragmas turn on intrinsics that need the optimiser.
file(GLOB kernel_sources src/burnish/backend/cpu/*.cpp)
set_source_files_properties(${kernel_sources} src/burnish/base/version.cpp PROPERTIES
  SKIP_PRECOMPILE_HEADERS ON)

# The executable holds the core itself, so that it is one file to install.
add_library(burnish_commands OBJECT ${cli_sources})
target_link_libraries(burnish_commands PRIVATE burnish_headers CLI11::CLI11)
add_executable(burnish_cli)
set_target_properties(burnish_cli PROPERTIES OUTPUT_NAME burnish)
target_link_libraries(burnish_cli PRIVATE burnish_commands burnish_objects)
if(SKBUILD)
  set(CMAKE_INSTALL_BINDIR ${SKBUILD_SCRIPTS_DIR})
endif()
install(TARGETS burnish_cli COMPONENT executable)

if(BURNISH_BUILD_LIBRARY)
  include(cmake/library.cmake)
endif()

if(BURNISH_BUILD_PYTHON)
  include(cmake/python.cmake)
endif()

if(BURNISH_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
  include(cmake/fuzz.cmake)
endif()
