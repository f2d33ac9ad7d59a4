// Passes a failure on to the caller, in a function that returns an Expected.

#ifndef ATTILE_RUNTIME_TRY_H
#define ATTILE_RUNTIME_TRY_H

#include "runtime/Failure.h"

/// Returns the failure of an Expected, if it has one.
#define ATTILE_TRY(...)                                                        \
  do {                                                                         \
    if (auto tried = (__VA_ARGS__); !tried) [[unlikely]]                       \
      return std::unexpected(std::move(tried.error()));                        \
  } while (false)

/// The same, or else gives its value to `target`, which may be a declaration.
#define ATTILE_ASSIGN(target, ...)                                             \
  ATTILE_ASSIGN_AS(ATTILE_JOIN(assigned, __COUNTER__), target, __VA_ARGS__)

#define ATTILE_ASSIGN_AS(name, target, ...)                                    \
  auto name = (__VA_ARGS__);                                                   \
  if (!name) [[unlikely]]                                                      \
    return std::unexpected(std::move(name.error()));                           \
  target = std::move(*name)
#define ATTILE_JOIN(a, b) ATTILE_JOIN_EXPANDED(a, b)
#define ATTILE_JOIN_EXPANDED(a, b) a##b

#endif // ATTILE_RUNTIME_TRY_H
