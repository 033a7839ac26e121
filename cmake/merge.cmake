# Sets `result` to files that each include a few sources of one folder. Those instantiate the same
# templates, which is most of the compiler's work. CMake's own unity builds write absolute paths,
# with which ccache misses in another checkout.
function(merge_sources result)
  set(per_file 7)
  set(home ${PROJECT_BINARY_DIR}/merged)
  set(groups)
  foreach(source IN LISTS ARGN)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME folder)
    list(LENGTH seen_in_${folder} count)
    list(APPEND seen_in_${folder} ${source})
    math(EXPR number "${count} / ${per_file}")
    list(APPEND groups ${folder}_${number})
    file(RELATIVE_PATH path ${home} ${source})
    string(APPEND text_of_${folder}_${number} "#include \"${path}\"\n")
  endforeach()
  list(REMOVE_DUPLICATES groups)
  foreach(group IN LISTS groups)
    file(CONFIGURE OUTPUT ${home}/${group}.cpp CONTENT "${text_of_${group}}")
  endforeach()
  list(TRANSFORM groups REPLACE ".+" ${home}/\\0.cpp OUTPUT_VARIABLE files)
  # GCC takes an included source for a header.
  set_property(SOURCE ${files} PROPERTY COMPILE_OPTIONS
               $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  set(${result} ${files} PARENT_SCOPE)
endfunction()
