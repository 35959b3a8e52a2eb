// The public C++ interface.
#pragma once

#include "fusible/compare.h"
#include "fusible/definition.h"
#include "fusible/doctor.h"
#include "fusible/engine.h"
#include "fusible/error.h"
#include "fusible/inspect.h"
#include "fusible/interrupt.h"
#include "fusible/profile.h"
#include "fusible/report.h"
#include "fusible/serialize.h"
#include "fusible/stateful.h"
#include "fusible/tensor.h"
#include "fusible/timing.h"
#include "fusible/verify.h"
