// The public C++ interface.
#pragma once

#include "fusible/engine.h"
#include "fusible/error.h"
#include "fusible/report.h"
#include "fusible/tensor.h"
