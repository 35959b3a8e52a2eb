// With kShifts the last tile of a row of tiles moves left, and repeats some columns, so that no load has to ask
// whether it is past the edge. kHasEdge is for where that cannot be done.
__forceinline__ int place_tile(const Arguments& a, int left) {
  return kShifts ? min(left, int(column_count(a)) - kPartRows) : left;
}
