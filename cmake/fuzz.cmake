# burnish_fuzz: the libFuzzer targets of tests/fuzz, in one program. See docs/limits.md.

set(fuzz_sources files.cpp main.cpp mutator.cpp readers.cpp)
list(TRANSFORM fuzz_sources PREPEND tests/fuzz/)

if(BURNISH_INSTRUMENT_READERS)
  # Only what reads input is worth the compiler's time. The rest is there to be linked.
  set(readers "/(base|data|io|quant|tensor)/|/model/(families/|layers/(rope|tower))")
  string(APPEND readers "|/recipe/(grammar|observers|recipe\\.|variables|.*modifier)")
  string(APPEND readers "|/training/(settings|sparsity/)|/pipeline/resume/job_state")
  set(reader_sources ${core_sources})
  list(FILTER reader_sources INCLUDE REGEX "/burnish(${readers})")
  set(other_sources ${core_sources})
  list(REMOVE_ITEM other_sources ${reader_sources})
  list(FILTER other_sources EXCLUDE REGEX "/burnish/(backend|commands|pipeline)/")

  add_library(burnish_fuzz_others STATIC ${other_sources} tests/fuzz/no_kernels.cpp)
  target_link_libraries(burnish_fuzz_others PRIVATE burnish_headers)
  target_precompile_headers(burnish_fuzz_others PRIVATE ${usual_headers})

  set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
  add_executable(burnish_fuzz ${fuzz_sources} ${reader_sources})
  target_compile_options(burnish_fuzz PRIVATE -O1 -gline-tables-only ${sanitizers})
  # GCC defines the second by itself. It keeps tensors on the heap, where overruns are seen.
  target_compile_definitions(burnish_fuzz PRIVATE _GLIBCXX_ASSERTIONS __SANITIZE_ADDRESS__)
  target_precompile_headers(burnish_fuzz PRIVATE ${usual_headers})
  target_link_options(burnish_fuzz PRIVATE ${sanitizers})
  target_link_libraries(burnish_fuzz PRIVATE burnish_fuzz_others burnish_headers PkgConfig::pcre2
                                             PkgConfig::yaml PkgConfig::xxhash TBB::tbb)
  return()
endif()

# For `make test`, the same targets on the objects that are built anyway.
file(GLOB runtime_folders /usr/lib/llvm-*/lib/clang/*/lib/linux)
find_library(BURNISH_LIBFUZZER clang_rt.fuzzer-${CMAKE_SYSTEM_PROCESSOR} PATHS ${runtime_folders})
if(BURNISH_LIBFUZZER)
  add_executable(burnish_fuzz ${fuzz_sources})
  target_link_libraries(burnish_fuzz PRIVATE burnish_objects ${BURNISH_LIBFUZZER})
  target_compile_definitions(burnish_fuzz PRIVATE BURNISH_FUZZ_WITHOUT_COVERAGE)
  target_compile_options(burnish_fuzz PRIVATE -O0)
  # Its allocator alone finds leaks and double frees, also those that only this compiler makes.
  # Older releases of it cannot start a position-independent program on every kernel.
  target_link_options(burnish_fuzz PRIVATE -fsanitize=address -no-pie)
endif()
