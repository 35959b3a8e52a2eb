/* The public C interface. It needs C99, and no CUDA header. fusible/engine.h says more about each call. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)
/* NOLINTBEGIN(modernize-use-using) */

/** After FUSIBLE_FAILED, `fusible_last_error` has the cause, and every handle is still usable. */
typedef enum { FUSIBLE_OK, FUSIBLE_FAILED } fusible_status;

/** The message of this thread's last failure, until its next. */
const char* fusible_last_error(void);
const char* fusible_version(void);

/** The numbers are ONNX's. An element of 2 or 4 bits has a byte to itself. */
/* clang-format off */
typedef enum {
  FUSIBLE_F32 = 1, FUSIBLE_U8, FUSIBLE_I8, FUSIBLE_U16, FUSIBLE_I16, FUSIBLE_I32, FUSIBLE_I64,
  FUSIBLE_BOOL = 9, FUSIBLE_F16, FUSIBLE_F64, FUSIBLE_U32, FUSIBLE_U64,
  FUSIBLE_BF16 = 16, FUSIBLE_E4M3, FUSIBLE_E4M3_FNUZ, FUSIBLE_E5M2, FUSIBLE_E5M2_FNUZ,
  FUSIBLE_U4, FUSIBLE_I4, FUSIBLE_E2M1, FUSIBLE_E8M0, FUSIBLE_U2, FUSIBLE_I2
} fusible_dtype;
/* clang-format on */

enum { FUSIBLE_MAX_RANK = 16 };

typedef struct {
  size_t rank;
  int64_t sizes[FUSIBLE_MAX_RANK];
} fusible_shape;

/** Dense and row-major. */
typedef struct {
  const char* name;
  fusible_dtype dtype;
  fusible_shape shape;
  void* data;
} fusible_tensor;

/** What to prepare and tune for. Calls outside the range still run. */
typedef struct {
  const char* input;
  fusible_shape least, usual, most;
} fusible_shape_range;

/** Zeros are the defaults. The texts are those of the command's options. */
typedef struct {
  const char* device;
  const char* target;
  const char* precision;
  const fusible_shape_range* shapes;
  size_t shape_count;
  /** Receives lines that a user should see, with `listener`. */
  void (*warn)(void* listener, const char* line);
  void* listener;
} fusible_options;

/** A compiled model. Threads may share it. */
typedef struct fusible_engine fusible_engine;

/** Compiles an ONNX file, or loads an engine file. `options` may be null. */
fusible_status fusible_compile(const char* path, const fusible_options* options, fusible_engine** engine);
fusible_status fusible_engine_save(const fusible_engine* engine, const char* path);
/** Its contexts and results may outlive it. Like the other `free` calls, it takes null. */
void fusible_engine_free(fusible_engine* engine);

/** "cpu" or "cuda:N". This and the two lists last as long as the engine. */
const char* fusible_engine_device(const fusible_engine* engine);
/** In the model's order, without data. A dynamic size is -1. */
const fusible_tensor* fusible_engine_inputs(const fusible_engine* engine, size_t* count);
const fusible_tensor* fusible_engine_outputs(const fusible_engine* engine, size_t* count);

/** The outputs of one call, on the host. */
typedef struct fusible_results fusible_results;

/** Takes named tensors on the host, in any order, and waits for the results. */
fusible_status fusible_engine_run(const fusible_engine* engine, const fusible_tensor* inputs, size_t count,
                                  fusible_results** results);
/** In the model's order. They last as long as the results. */
const fusible_tensor* fusible_results_tensors(const fusible_results* results, size_t* count);
void fusible_results_free(fusible_results* results);

/** The working memory of one stream of calls. One thread and one stream may use it at a time. */
typedef struct fusible_context fusible_context;

fusible_status fusible_context_create(const fusible_engine* engine, fusible_context** context);
void fusible_context_free(fusible_context* context);
/** Checks a shape for each input, and writes one for each output. Here and below, arrays are in the model's order. */
fusible_status fusible_context_prepare(fusible_context* context, const fusible_shape* inputs, fusible_shape* outputs);
/** Starts the model on buffers of the engine's device, and on a GPU does not wait. `stream` is a cudaStream_t. */
fusible_status fusible_context_enqueue(fusible_context* context, const void* const* inputs, void* const* outputs,
                                       void* stream);
/** Waits for the stream, and fails if a call since the last one met an index or a length out of range. */
fusible_status fusible_context_synchronize(fusible_context* context, void* stream);

/* NOLINTEND(modernize-use-using) */
#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
