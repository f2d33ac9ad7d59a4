// The C interface of libattile-runtime, which runs compiled libraries.
//
// A function returns NULL, or else an error's message, which lasts until the
// thread's next call. Any thread may call any of them.

#ifndef ATTILE_RUNTIME_ENTRY_H
#define ATTILE_RUNTIME_ENTRY_H

// NOLINTBEGIN: this is C.
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum attile_dtype {
  ATTILE_NONE,
  ATTILE_BOOL,
  ATTILE_I8,
  ATTILE_I32,
  ATTILE_I64,
  ATTILE_F8E4M3,
  ATTILE_F8E5M2,
  ATTILE_F16,
  ATTILE_BF16,
  ATTILE_F32
} attile_dtype;

// A tensor in a GPU's memory. One that is all zeros is the language's None.
typedef struct attile_tensor {
  void *data;
  int32_t dtype;
  int32_t rank;
  int64_t shape[8];
  // In elements.
  int64_t strides[8];
} attile_tensor;

#pragma GCC visibility push(default)

attile_tensor attile_row_major(void *data, attile_dtype dtype, int rank,
                               const int64_t *shape);

// Waits for the GPUs, and reports a check that a kernel failed there.
const char *attile_synchronize(void);

// The rest is for the code that attile writes. The runtime keeps `state`.
typedef struct attile_library {
  const unsigned char *bytes;
  size_t size;
  void *state;
} attile_library;

const char *attile_prepare(attile_library *library, void *call, int gpu,
                           size_t *workspace_bytes);
const char *attile_launch(attile_library *library, const void *call, int gpu,
                          void *workspace, void *stream);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif
// NOLINTEND

#endif // ATTILE_RUNTIME_ENTRY_H
