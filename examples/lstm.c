/* Runs the file that lstm.py exports, through the C interface. */
#include <fusible/c_api.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { kBatch = 32, kSteps = 60, kFeatures = 293, kElements = kBatch * kSteps * kFeatures };

static void check(fusible_status status) {
  if (status == FUSIBLE_OK) return;
  fprintf(stderr, "%s\n", fusible_last_error());
  exit(1);
}

int main(int argc, char** argv) {
  static float features[kElements];
  for (int i = 0; i < kElements; ++i) features[i] = (float)(i % 21 - 10) / 10;

  const fusible_shape shape = {3, {kBatch, kSteps, kFeatures}};
  const fusible_shape_range range = {"input", shape, shape, shape};
  const fusible_options options = {.shapes = &range, .shape_count = 1};
  fusible_engine* engine = NULL;
  check(fusible_compile(argc > 1 ? argv[1] : "pyannet_lstm.onnx", &options, &engine));

  const fusible_tensor input = {"input", FUSIBLE_F32, shape, features};
  fusible_results* results = NULL;
  check(fusible_engine_run(engine, &input, 1, &results));

  const fusible_tensor* output = fusible_results_tensors(results, NULL);
  const float first = *(const float*)output->data;
  printf("On %s, '%s' starts with %g.\n", fusible_engine_device(engine), output->name, first);

  fusible_results_free(results);
  fusible_engine_free(engine);
  return isfinite(first) ? 0 : 1;
}
