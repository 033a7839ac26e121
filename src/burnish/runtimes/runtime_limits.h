#pragma once

#include "runtimes/inference_runtime.h"
