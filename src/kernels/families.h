// Each is defined in the folder of its anchor.
#pragma once

#include "kernels/family.h"

namespace fusible::families {

const Family& pointwise();
const Family& row_program();
const Family& pack_rows();
const Family& accumulate();
const Family& sort();
const Family& scatter();
const Family& wgmma_product();
const Family& mma_product();
const Family& wgmma_chain();
const Family& library_product();
const Family& library_fp4_product();
const Family& packed_product();
const Family& pack_codes();
const Family& wgmma_attention();
const Family& mma_attention();
const Family& cluster_recurrence();
const Family& grid_recurrence();
const Family& streamed_recurrence();

}  // namespace fusible::families
