#pragma once

#include "recipe/modifiers.h"
