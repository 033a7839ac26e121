# Finds the system's libraries. A missing one stops here, with the line that installs it.

function(burnish_require found what debian conda)
  if(NOT ${found})
    message(FATAL_ERROR "Burnish needs ${what}. Install it with one of:\n"
                        "  sudo apt-get install ${debian}\n"
                        "  conda install -c conda-forge ${conda}\n")
  endif()
endfunction()

find_package(PkgConfig QUIET)
burnish_require(PKG_CONFIG_FOUND pkg-config pkg-config pkg-config)

pkg_check_modules(highway QUIET IMPORTED_TARGET libhwy>=1.0.3)
burnish_require(highway_FOUND "Highway 1.0.3 or later" libhwy-dev libhwy)

pkg_check_modules(openblas QUIET IMPORTED_TARGET openblas)
burnish_require(openblas_FOUND OpenBLAS libopenblas-dev openblas)

pkg_check_modules(pcre2 QUIET IMPORTED_TARGET libpcre2-8)
burnish_require(pcre2_FOUND PCRE2 libpcre2-dev pcre2)

find_package(TBB 2021 QUIET)
burnish_require(TBB_FOUND oneTBB libtbb-dev tbb-devel)

find_package(fmt 9 QUIET)
burnish_require(fmt_FOUND "{fmt} 9 or later" libfmt-dev fmt)

find_package(nlohmann_json 3.10 QUIET)
burnish_require(nlohmann_json_FOUND nlohmann-json nlohmann-json3-dev nlohmann_json)

pkg_check_modules(yaml QUIET IMPORTED_TARGET yaml-cpp>=0.7)
burnish_require(yaml_FOUND yaml-cpp libyaml-cpp-dev yaml-cpp)

pkg_check_modules(xxhash QUIET IMPORTED_TARGET libxxhash>=0.8)
burnish_require(xxhash_FOUND "xxHash 0.8 or later" libxxhash-dev xxhash)

find_package(CLI11 2.1 QUIET)
burnish_require(CLI11_FOUND CLI11 libcli11-dev cli11)

if(BURNISH_BUILD_TESTS)
  find_package(GTest QUIET)
  burnish_require(GTest_FOUND GoogleTest libgtest-dev gtest)

  find_package(Boost QUIET CONFIG COMPONENTS context)
  burnish_require(Boost_FOUND Boost.Context libboost-context-dev libboost-devel)

  find_package(benchmark QUIET)
  burnish_require(benchmark_FOUND "Google Benchmark" libbenchmark-dev benchmark)
endif()
