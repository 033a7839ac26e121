# burnish_gpu: the part of the CUDA back end that needs NVIDIA's toolkit, or else the refusal that
# takes its place. It is an archive, so that a test program can bring an open_gpu of its own.

if(BURNISH_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
endif()
if(BURNISH_CUDA AND CMAKE_CUDA_COMPILER)
  # Ampere's code also runs on Ada. Cards after Hopper compile its PTX on their first use.
  if(DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES $ENV{CUDAARCHS})
  elseif(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
  endif()
  enable_language(CUDA)
  find_package(CUDAToolkit 12 QUIET)
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_EXTENSIONS OFF)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)  # CMake knows it only from 3.25.2.
endif()

set(folder src/burnish/backend/cuda/nvidia)
if(CUDAToolkit_FOUND)
  add_library(burnish_gpu STATIC ${folder}/launch.cu ${folder}/libraries.cpp ${folder}/nccl.cpp
                                 ${folder}/nvidia_gpu.cpp ${folder}/pinned_pool.cpp)
  # Nothing of CUDA's is a shared dependency, so the program starts on any machine.
  target_link_libraries(burnish_gpu PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
  target_link_directories(burnish_gpu INTERFACE ${CUDAToolkit_LIBRARY_DIR})
  # Without --fmad=false, a multiply and an add would be contracted here too.
  target_compile_options(burnish_gpu PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:
    --expt-relaxed-constexpr --fmad=false --Werror=all-warnings>)
  set_target_properties(burnish_gpu PROPERTIES CUDA_VISIBILITY_PRESET hidden)
else()
  if(BURNISH_CUDA)
    message(NOTICE "No nvcc of CUDA 12 or later was found, so --device cuda is left out.")
  endif()
  add_library(burnish_gpu STATIC ${folder}/absent.cpp)
endif()
target_link_libraries(burnish_gpu PRIVATE burnish_headers)
