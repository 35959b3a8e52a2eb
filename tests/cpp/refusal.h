#pragma once

#include <gmock/gmock.h>

#include "fusible/error.h"

/// The statement must throw an Error whose message holds `text`.
#define EXPECT_REFUSAL(statement, text) \
  EXPECT_THAT([&] { (void)(statement); }, testing::ThrowsMessage<fusible::Error>(testing::HasSubstr(text)))
