#pragma once

#include "training/trainer.h"
