# The extension module of the Python package. Like the executable, it holds the core itself.

find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
burnish_require(Python_FOUND "Python 3.10 or later, with its headers" python3-dev python)

execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "Burnish's Python module needs nanobind. Install it with:\n"
                      "  ${Python_EXECUTABLE} -m pip install nanobind\n")
endif()

nanobind_add_module(burnish_python NB_SUPPRESS_WARNINGS python/bindings/core.cpp
                    python/bindings/jobs.cpp python/bindings/sparse.cpp)
set_target_properties(burnish_python PROPERTIES OUTPUT_NAME _core)
target_link_libraries(burnish_python PRIVATE burnish_objects)
install(TARGETS burnish_python LIBRARY DESTINATION burnish COMPONENT python EXCLUDE_FROM_ALL)
