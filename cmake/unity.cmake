# Compiles a folder's sources a few at a time. They instantiate the same templates, which is most of
# the compiler's work. So two files of a folder cannot define the same private name.
function(compile_together target)
  set(per_group 7)
  foreach(source IN LISTS ARGN)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME folder)
    list(LENGTH seen_in_${folder} count)
    list(APPEND seen_in_${folder} ${source})
    math(EXPR group "${count} / ${per_group}")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder}_${group})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  # GCC takes an included source for a header.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
endfunction()
