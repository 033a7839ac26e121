add_executable(burnish_bench kernels.cpp)
target_link_libraries(burnish_bench PRIVATE burnish_objects benchmark::benchmark PkgConfig::openblas)

add_executable(burnish_solve solve.cpp)
target_link_libraries(burnish_solve PRIVATE burnish_objects)

add_executable(burnish_gpu_bench gpu_kernels.cpp)
target_link_libraries(burnish_gpu_bench PRIVATE burnish_objects benchmark::benchmark)
