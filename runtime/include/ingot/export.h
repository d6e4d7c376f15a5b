#pragma once

#define INGOT_API __attribute__((visibility("default")))
