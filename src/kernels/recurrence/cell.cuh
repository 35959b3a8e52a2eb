// One unit of one sequence, for every cell type and all three recurrent kernels. `Layer::define`
// generates what it needs. ops/recurrence.h says what the tensors are.

using StepInputs = Input<0>;
using Weights = Input<1>;
using Parameters = Input<2>;
template <int State>
using Initial = Input<3 + State>;
using Outputs = Store<0>;
template <int State>
using Final = Store<1 + State>;

constexpr int kProducts = kFirstGates < kGates ? 2 : 1;
constexpr int first_gate_of(int product) { return product == 0 ? 0 : kFirstGates; }
constexpr int gates_of(int product) { return product == 0 ? kFirstGates : kGates - kFirstGates; }

__forceinline__ int time_at(const Arguments& a, int direction, int step) {
  return is_reversed(direction) ? int(step_count(a)) - 1 - step : step;
}

// What the sequences of one unit share.
struct Unit {
  float parameters[kParameters + 1];
  float row_scales[kGates];

  __forceinline__ Unit(const Arguments& a, int direction, int own_unit) {
    const int unit = min(own_unit, kHidden - 1);
#pragma unroll
    for (int i = 0; i < kParameters; ++i)
      parameters[i] = load_at<Parameters>(a, Parameters::offset(a, direction, i, unit));
#pragma unroll
    for (int gate = 0; gate < kGates; ++gate) {
      row_scales[gate] = row_scale(a, direction, gate, unit) * (kScalesInitialState ? 1 : 1 / kStateScale);
    }
  }
};

// The scale that fits a sequence's initial state to fp16. A whole warp calls it.
__forceinline__ float find_initial_scale(const Arguments& a, int direction, Index sequence) {
  const Index row = Initial<0>::offset(a, direction, lesser(sequence, batch_size(a) - 1), 0);
  unsigned largest = 0;
#pragma unroll 8
  for (int unit = threadIdx.x % 32; unit < kHidden; unit += 32) {
    largest = max(largest, magnitude_of(load_at<Initial<0>>(a, row + Initial<0>::column(a, unit))));
  }
  return fminf(fp16_scale_for(__reduce_max_sync(kWholeWarp, largest)), kStateScale);
}

// For `Count` sequences, into shared memory. A whole block calls it.
template <int Count>
__forceinline__ void find_initial_scales(const Arguments& a, int direction, Index first_sequence, float* scales) {
  if constexpr (kScalesInitialState) {
    for (int i = threadIdx.x / 32; i < Count; i += blockDim.x / 32) {
      const float scale = find_initial_scale(a, direction, first_sequence + i);
      if (threadIdx.x % 32 == 0) scales[i] = scale;
    }
    __syncthreads();
  }
}

// A cell past the last unit or sequence reads what the last one does, writes nothing, and passes on zeros.
struct Cell {
  float states[kStates], inputs[kInputs], sums[kGates];
  Index input_offset, output_offset;
  int length;
  float initial_scale;
  bool is_real;

  __forceinline__ void locate(const Arguments& a, int direction, Index own_sequence, int own_unit, const float* scale) {
    const Index sequence = lesser(own_sequence, batch_size(a) - 1);
    const int unit = min(own_unit, kHidden - 1);
    is_real = sequence == own_sequence && unit == own_unit;
    input_offset = StepInputs::offset(a, 0, sequence, direction, unit, 0);
    output_offset = Outputs::offset(a, 0, sequence, direction, unit);
    const Index asked = sequence_length(a, sequence);
    length = greater(lesser(asked, step_count(a)), 0);
    if (kHasLengths && length != asked) report_fault(a);
    if constexpr (kScalesInitialState) initial_scale = *scale;
  }

  __forceinline__ void load_initial_states(const Arguments& a, int direction, Index sequence, int unit) {
    unroll<kStates>([&](auto state) {
      using A = Initial<state.kValue>;
      const Index offset = A::offset(a, direction, lesser(sequence, batch_size(a) - 1), min(unit, kHidden - 1));
      states[state.kValue] = load_at<A>(a, offset);
    });
  }

  __forceinline__ void store_final_states(const Arguments& a, int direction, Index sequence, int unit) const {
    if (!is_real) return;
    unroll<kStates>([&](auto state) {
      using A = Final<state.kValue>;
      store_at<A>(a, A::offset(a, direction, sequence, unit), length > 0 ? states[state.kValue] : 0);
    });
  }

  __forceinline__ bool is_active(int time) const { return !kHasLengths || time < length; }

  __forceinline__ float output(int time) const { return is_active(time) ? states[0] : 0; }

  __forceinline__ void store_output(const Arguments& a, int time, bool is_due = true) const {
    store_at<Outputs>(a, output_offset + Outputs::offset(a, time, 0, 0, 0), output(time), is_real && is_due);
  }

  // What the operands of a step's products are multiplied by.
  __forceinline__ float scale_at(const Arguments& a, int direction, int step) const {
    const int first_active = kHasLengths && is_reversed(direction) ? int(step_count(a)) - length : 0;
    return kScalesInitialState && (kInitialStateLingers || step <= first_active) ? initial_scale : kStateScale;
  }

  __forceinline__ float first_operand(const Arguments& a, int direction) const {
    return states[0] * (is_real ? scale_at(a, direction, 0) : 0);
  }

  // Takes a product's raw sums, and returns the operand of the next product, in this step or the next.
  template <int Product>
  __forceinline__ float advance(const Arguments& a, int direction, int step, const Unit& unit, const float* raw) {
    constexpr bool kEndsStep = Product + 1 == kProducts;
    const float unscale = kScalesInitialState ? inverse_of_power_of_two(scale_at(a, direction, step)) : 1;
#pragma unroll
    for (int i = 0; i < gates_of(Product); ++i) {
      const int gate = first_gate_of(Product) + i;
      sums[gate] = raw[i] * (unit.row_scales[gate] * unscale);
    }
    float results[kStates + kProducts - 1];
    run_cell(direction, inputs, unit.parameters, states, sums, results);
    if constexpr (kEndsStep) {
      const bool keeps = !is_active(time_at(a, direction, step));
#pragma unroll
      for (int i = 0; i < kStates; ++i) states[i] = keeps ? states[i] : results[i];
    }
    const float operand = kEndsStep ? states[0] : results[kStates + kProducts - 2];
    return operand * (is_real ? scale_at(a, direction, step + kEndsStep) : 0);
  }
};
