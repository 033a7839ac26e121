cmake_minimum_required(VERSION 3.22)
project(compress_model LANGUAGES CXX)

find_package(burnish 0.1 REQUIRED)

add_executable(compress_model compress_model.cpp)
target_link_libraries(compress_model PRIVATE burnish::burnish)
