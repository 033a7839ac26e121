add_library(burnish_emulator STATIC emulator/emulated_gpu.cpp emulator/threads.cpp)
target_include_directories(burnish_emulator INTERFACE emulator)
target_link_libraries(burnish_emulator PRIVATE burnish_headers Boost::context)

file(GLOB test_sources CONFIGURE_DEPENDS cpp/*.cpp)
merge_sources(merged_tests ${test_sources})
add_executable(burnish_tests ${merged_tests})
target_link_libraries(burnish_tests PRIVATE burnish_objects burnish_emulator GTest::gtest_main
                                            PkgConfig::highway)
target_compile_definitions(burnish_tests PRIVATE
  BURNISH_GOLDEN_DIR="${CMAKE_CURRENT_SOURCE_DIR}/golden")
target_precompile_headers(burnish_tests PRIVATE ${usual_headers} <gtest/gtest.h>)
# Optimising the tests themselves takes far longer than it saves.
target_compile_options(burnish_tests PRIVATE -O0)
add_test(NAME cpp COMMAND burnish_tests)

add_executable(burnish_logits tools/logits.cpp)
target_link_libraries(burnish_logits PRIVATE burnish_objects)

add_executable(burnish_gradients tools/gradients.cpp)
target_link_libraries(burnish_gradients PRIVATE burnish_objects)

add_executable(burnish_emulated tools/emulated.cpp)
target_link_libraries(burnish_emulated PRIVATE burnish_commands burnish_objects burnish_emulator)

add_library(burnish_faults MODULE tools/faults.cpp)
target_link_libraries(burnish_faults PRIVATE ${CMAKE_DL_LIBS})
