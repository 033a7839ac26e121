add_executable(burnish_bench kernels.cpp)
target_link_libraries(burnish_bench PRIVATE burnish_objects benchmark::benchmark PkgConfig::openblas)

add_executable(burnish_floors floors.cpp)
target_include_directories(burnish_floors PRIVATE .)
target_link_libraries(burnish_floors PRIVATE benchmark::benchmark_main PkgConfig::highway)

add_executable(burnish_solve solve.cpp)
target_link_libraries(burnish_solve PRIVATE burnish_objects)

add_executable(burnish_gpu_bench gpu_kernels.cpp)
target_link_libraries(burnish_gpu_bench PRIVATE burnish_objects benchmark::benchmark)

add_executable(burnish_serial EXCLUDE_FROM_ALL serial_share.cpp
               "$<FILTER:$<TARGET_OBJECTS:burnish_objects>,EXCLUDE,/base/threads[.]>")
target_link_libraries(burnish_serial PRIVATE burnish_commands burnish_headers
                      $<TARGET_PROPERTY:burnish_objects,LINK_LIBRARIES>)
add_dependencies(burnish_serial burnish_objects)
