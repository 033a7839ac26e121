#pragma once
#include "io/tensor_file.h"
