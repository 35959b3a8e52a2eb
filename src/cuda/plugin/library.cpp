// Products by cuBLASLt, which is opened only when a plan has a use for it.
#include <cublasLt.h>
#include <dlfcn.h>

#include <map>
#include <mutex>

#include "cuda/plugin/launch.h"

namespace fusible::cuda {
namespace {

void* find_function(const char* name) {
  static const std::string file = fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR);
  static void* const library = dlopen(file.c_str(), RTLD_NOW);
  require(library != nullptr, "{} did not load", file);
  return dlsym(library, name);
}

#define FUSIBLE_CUBLAS(name)                                                                            \
  ([] {                                                                                                 \
    static auto* const function = reinterpret_cast<decltype(&name)>(find_function(#name)); /* NOLINT */ \
    return function;                                                                                    \
  }())

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLASLt failed: {}", FUSIBLE_CUBLAS(cublasLtGetStatusString)(status));
}

// Handles last as long as the process: at its end, CUDA may already be gone.
cublasLtHandle_t handle_for(int device) {
  static std::mutex mutex;
  static std::map<int, cublasLtHandle_t> handles;
  const std::scoped_lock lock(mutex);
  if (handles[device] == nullptr) check(FUSIBLE_CUBLAS(cublasLtCreate)(&handles[device]));
  return handles[device];
}

cudaDataType type_of(DType dtype) {
  if (dtype == DType::kF32) return CUDA_R_32F;
  if (dtype == DType::kE4M3) return CUDA_R_8F_E4M3;
  if (dtype == DType::kE2M1) return CUDA_R_4F_E2M1;
  return dtype == DType::kF16 ? CUDA_R_16F : CUDA_R_16BF;
}

// cuBLAS is column-major, so it computes the transposed result: B times A.
class ProductLaunch final : public DeviceLaunch {
 public:
  ProductLaunch(const LibraryProduct& product, cublasLtHandle_t handle, const Sizes& sizes)
      : handle_(handle),
        fp4_(product.fp4),
        quantizes_(product.out.dtype == DType::kE2M1),
        is_empty_((product.batch * product.m * product.n).evaluate(sizes) == 0) {
    if (is_empty_) return;
    const auto describe = [&](cublasLtMatrixLayoutOpaque_t& layout, const LibraryProduct::Matrix& matrix,
                              const Dim& rows, const Dim& columns) {
      const auto count = static_cast<std::int32_t>(product.batch.evaluate(sizes));
      const int64_t stride = matrix.batch_stride.evaluate(sizes);
      check(FUSIBLE_CUBLAS(cublasLtMatrixLayoutInit_internal)(&layout, sizeof layout, type_of(matrix.dtype),
                                                              columns.evaluate(sizes), rows.evaluate(sizes),
                                                              std::max<int64_t>(matrix.row_stride.evaluate(sizes), 1)));
      auto* const set_layout = FUSIBLE_CUBLAS(cublasLtMatrixLayoutSetAttribute);
      check(set_layout(&layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count, sizeof count));
      check(set_layout(&layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride, sizeof stride));
    };
    describe(a_, product.a, product.m, product.k);
    describe(b_, product.b, product.n, product.k);
    describe(out_, product.out, product.m, product.n);
    // Nothing is added, but the library takes the type of that from a matrix of 16 bits or more.
    LibraryProduct::Matrix addend = product.out;
    if (fp4_ && quantizes_) addend.dtype = fp4_->bias.value_or(DType::kBF16);
    describe(addend_, addend, product.m, product.n);
    check(FUSIBLE_CUBLAS(cublasLtMatmulDescInit_internal)(&operation_, sizeof operation_, CUBLAS_COMPUTE_32F,
                                                          CUDA_R_32F));
    set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
    if (fp4_) describe_fp4(*fp4_);
    choose_algorithm();
  }

  std::size_t scratch_bytes() const override { return LibraryProduct::kScratchBytes; }
  bool is_empty() const override { return is_empty_; }
  void aim(const Addresses& addresses, const Signals& /*signals*/, int /*fault_code*/) override {
    addresses_ = addresses;
    if (fp4_ && !is_empty_) aim_fp4(*fp4_, addresses.accesses);
  }

  void start(cudaStream_t stream) override {
    const float factor = fp4_ ? fp4_->factor : 1;
    const float zero = 0;
    const std::vector<void*>& at = addresses_.accesses;
    void* const out = at.end()[quantizes_ ? -2 : -1];
    check(FUSIBLE_CUBLAS(cublasLtMatmul)(handle_, &operation_, &factor, at[fp4_ ? 2 : 1], &b_, at[0], &a_, &zero,
                                         quantizes_ ? nullptr : out, &addend_, out, &out_, &choice_.algo,
                                         addresses_.scratch, scratch_bytes(), stream));
  }

 private:
  void set(cublasLtMatmulDescAttributes_t what, auto value) {
    check(FUSIBLE_CUBLAS(cublasLtMatmulDescSetAttribute)(&operation_, what, static_cast<const void*>(&value),
                                                         sizeof value));
  }

  void describe_fp4(const LibraryProduct::Fp4& fp4) {
    set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3);
    set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3);
    if (quantizes_) set(CUBLASLT_MATMUL_DESC_D_OUT_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, fp4.bias ? (fp4.has_relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS)
                                                : (fp4.has_relu ? CUBLASLT_EPILOGUE_RELU : CUBLASLT_EPILOGUE_DEFAULT));
    if (fp4.bias) set(CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, type_of(*fp4.bias));
    // The search for an algorithm wants to see addresses, and only looks at their alignment.
    constexpr std::size_t kMostAccesses = 8;
    alignas(16) static char stand_in = 0;
    aim_fp4(fp4, std::vector<void*>(kMostAccesses, &stand_in));
  }

  void aim_fp4(const LibraryProduct::Fp4& fp4, const std::vector<void*>& at) {
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, at[3]);
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, at[1]);
    if (fp4.bias) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, at[4]);
    if (!quantizes_) return;
    set(CUBLASLT_MATMUL_DESC_D_SCALE_POINTER, at.end()[-3]);
    set(CUBLASLT_MATMUL_DESC_D_OUT_SCALE_POINTER, at.back());
  }

  void choose_algorithm() {
    cublasLtMatmulPreferenceOpaque_t preference{};
    check(FUSIBLE_CUBLAS(cublasLtMatmulPreferenceInit_internal)(&preference, sizeof preference));
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t what, auto value) {
      check(FUSIBLE_CUBLAS(cublasLtMatmulPreferenceSetAttribute)(&preference, what, &value, sizeof value));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{scratch_bytes()});
    // Split sums stay in float32, and are added in a fixed order.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    for (const auto alignment :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      prefer(alignment, std::uint32_t{16});
    }
    int found = 0;
    check(FUSIBLE_CUBLAS(cublasLtMatmulAlgoGetHeuristic)(handle_, &operation_, &b_, &a_, &addend_, &out_, &preference,
                                                         1, &choice_, &found));
    require(found > 0, "cuBLASLt has no kernel for this product");
  }

  cublasLtHandle_t handle_;
  std::optional<LibraryProduct::Fp4> fp4_;
  bool quantizes_, is_empty_;
  cublasLtMatmulDescOpaque_t operation_{};
  cublasLtMatrixLayoutOpaque_t a_{}, b_{}, addend_{}, out_{};
  cublasLtMatmulHeuristicResult_t choice_{};
  Addresses addresses_;
};

class ProductExecutable final : public Executable {
 public:
  ProductExecutable(LibraryProduct product, int device) : product_(std::move(product)), device_(device) {}

  std::unique_ptr<Launch> bind(const Sizes& sizes) const override {
    const DeviceScope scope(device_);
    return std::make_unique<ProductLaunch>(product_, handle_for(device_), sizes);
  }

 private:
  LibraryProduct product_;
  int device_;
};

}  // namespace

std::shared_ptr<Executable> make_executable(LibraryProduct product, int device) {
  return std::make_shared<ProductExecutable>(std::move(product), device);
}

}  // namespace fusible::cuda
