// Each diagnostic of dialect/TileVerifiers.cpp.
// RUN: attile-opt %s -split-input-file -verify-diagnostics

// expected-error @+1 {{cannot return values}}
tile.launch @returns() -> i32 {
  tile.breakpoint
}

// -----

// expected-error @+1 {{takes views, integers and f32, not 'tensor<4xf32>'}}
tile.launch @takes_a_tile(%t: tensor<4xf32>) {
  tile.breakpoint
}

// -----

tile.launch @code_after_the_grid(%n: i32) {
  // expected-error @+1 {{must end its launch}}
  tile.grid (%i) in (%n) {
  }
  tile.breakpoint
}

// -----

tile.launch @chooses_a_view(%x: !tile.view<2 x f32>, %y: !tile.view<2 x f32>, %c: i1) {
  // expected-error @+1 {{cannot choose between views}}
  %0 = arith.select %c, %x, %y : !tile.view<2 x f32>
}

// -----

tile.launch @too_few_indices(%n: i32) {
  // expected-error @+1 {{needs one or more extents, and an index for each}}
  tile.grid (%i) in (%n, %n) {
  }
}

// -----

tile.launch @extent_axis(%x: !tile.view<2 x f32>, %n: i32) {
  // expected-error @+1 {{has no axis 2 in rank 2}}
  %0 = tile.extent %x axis 2 : !tile.view<2 x f32>
}

// -----

tile.launch @slice_axis(%x: !tile.view<2 x f32>, %n: i32) {
  // expected-error @+1 {{has no axis 3 in rank 2}}
  %0 = tile.slice %x axis 3 [%n, %n] : !tile.view<2 x f32>
}

// -----

tile.launch @load_indices(%x: !tile.view<2 x f32>, %n: i32) {
  // expected-error @+1 {{has 1 indices for 2 axes}}
  %0 = tile.load %x[%n] : !tile.view<2 x f32> -> f32
}

// -----

tile.launch @load_ranges(%x: !tile.view<2 x f32>, %n: i32) {
  // expected-error @+1 {{has 1 ranges for a tile of rank 2}}
  %0 = tile.load %x[%n, %n to %n] : !tile.view<2 x f32> -> tensor<4x8xf32>
}

// -----

tile.launch @load_axes_fall(%x: !tile.view<2 x f32>, %n: i32) {
  // expected-error @+1 {{needs its ranged axes in rising order}}
  %0 = "tile.load"(%x, %n, %n, %n, %n) <{axes = array<i32: 1, 0>, operandSegmentSizes = array<i32: 1, 2, 2>}>
      : (!tile.view<2 x f32>, i32, i32, i32, i32) -> tensor<4x8xf32>
}

// -----

tile.launch @load_axis(%x: !tile.view<2 x f32>, %n: i32) {
  // expected-error @+1 {{has no axis 2 in rank 2}}
  %0 = "tile.load"(%x, %n, %n, %n) <{axes = array<i32: 2>, operandSegmentSizes = array<i32: 1, 2, 1>}>
      : (!tile.view<2 x f32>, i32, i32, i32) -> tensor<4xf32>
}

// -----

tile.launch @store_type(%x: !tile.view<2 x f32>, %n: i32) {
  // expected-error @+1 {{mixes the element types of 'i32' and 'f32'}}
  tile.store %n, %x[%n, %n] : i32, !tile.view<2 x f32>
}

// -----

tile.launch @gather_indices(%x: !tile.view<2 x f32>, %n: i32) {
  %valid = arith.constant dense<true> : tensor<4xi1>
  %i = arith.constant dense<0> : tensor<4xi32>
  // expected-error @+1 {{has 1 indices for 2 axes}}
  %0 = tile.gather %x[%i] where %valid : (!tile.view<2 x f32>, tensor<4xi1>, tensor<4xi32>) -> tensor<4xf32>
}

// -----

tile.launch @gather_index_shape(%x: !tile.view<1 x f32>) {
  %valid = arith.constant dense<true> : tensor<4xi1>
  %i = arith.constant dense<0> : tensor<8xi32>
  // expected-error @+1 {{needs indices of shape [4], not 'tensor<8xi32>'}}
  %0 = tile.gather %x[%i] where %valid : (!tile.view<1 x f32>, tensor<4xi1>, tensor<8xi32>) -> tensor<4xf32>
}

// -----

tile.launch @gather_validity(%x: !tile.view<1 x f32>) {
  %valid = arith.constant dense<true> : tensor<8xi1>
  %i = arith.constant dense<0> : tensor<4xi32>
  // expected-error @+1 {{needs validity of shape [4], not 'tensor<8xi1>'}}
  %0 = tile.gather %x[%i] where %valid : (!tile.view<1 x f32>, tensor<8xi1>, tensor<4xi32>) -> tensor<4xf32>
}

// -----

tile.launch @scatter_type(%x: !tile.view<1 x f32>) {
  %valid = arith.constant dense<true> : tensor<4xi1>
  %i = arith.constant dense<0> : tensor<4xi32>
  // expected-error @+1 {{mixes the element types of 'tensor<4xi32>' and 'f32'}}
  tile.scatter %i, %x[%i] where %valid : tensor<4xi32>, !tile.view<1 x f32>, tensor<4xi1>, tensor<4xi32>
}

// -----

tile.launch @splat_type(%n: i32) {
  // expected-error @+1 {{mixes the element types}}
  %0 = tile.splat %n : i32 -> tensor<4xf32>
}

// -----

tile.launch @broadcast_of_a_long_axis() {
  %a = arith.constant dense<0.0> : tensor<4x8xf32>
  // expected-error @+1 {{needs a result of shape [4, 8], not 'tensor<8x8xf32>'}}
  %0 = tile.broadcast %a : tensor<4x8xf32> -> tensor<8x8xf32>
}

// -----

tile.launch @broadcast_type() {
  %a = arith.constant dense<0.0> : tensor<4x8xf32>
  // expected-error @+1 {{mixes the element types}}
  %0 = tile.broadcast %a : tensor<4x8xf32> -> tensor<4x8xf16>
}

// -----

tile.launch @reshape_size() {
  %a = arith.constant dense<0.0> : tensor<4x8xf32>
  // expected-error @+1 {{changes the number of elements}}
  %0 = tile.reshape %a : tensor<4x8xf32> -> tensor<31xf32>
}

// -----

tile.launch @reshape_type() {
  %a = arith.constant dense<0.0> : tensor<4x8xf32>
  // expected-error @+1 {{mixes the element types}}
  %0 = tile.reshape %a : tensor<4x8xf32> -> tensor<32xi32>
}

// -----

tile.launch @transpose_order() {
  %a = arith.constant dense<0.0> : tensor<4x8xf32>
  // expected-error @+1 {{needs an order that names each axis once}}
  %0 = tile.transpose %a [1, 1] : tensor<4x8xf32> -> tensor<8x8xf32>
}

// -----

tile.launch @transpose_shape() {
  %a = arith.constant dense<0.0> : tensor<4x8xf32>
  // expected-error @+1 {{needs a result of shape [8, 4]}}
  %0 = tile.transpose %a [1, 0] : tensor<4x8xf32> -> tensor<4x8xf32>
}

// -----

tile.launch @extract_rank() {
  %a = arith.constant dense<0.0> : tensor<4x8xf32>
  // expected-error @+1 {{needs an offset, a step and a size for each axis}}
  %0 = tile.extract %a from [0] step [1] : tensor<4x8xf32> -> tensor<4xf32>
}

// -----

tile.launch @extract_past_the_end() {
  %a = arith.constant dense<0.0> : tensor<4x8xf32>
  // expected-error @+1 {{reaches outside axis 1}}
  %0 = tile.extract %a from [0, 2] step [1, 2] : tensor<4x8xf32> -> tensor<4x4xf32>
}

// -----

tile.launch @extract_before_the_start() {
  %a = arith.constant dense<0.0> : tensor<4x8xf32>
  // expected-error @+1 {{reaches outside axis 0}}
  %0 = tile.extract %a from [2, 0] step [-1, 1] : tensor<4x8xf32> -> tensor<4x8xf32>
}

// -----

tile.launch @concat_of_nothing() {
  // expected-error @+1 {{needs a part}}
  %0 = "tile.concat"() <{axis = 0 : i32}> : () -> tensor<4xf32>
}

// -----

tile.launch @concat_axis() {
  %a = arith.constant dense<0.0> : tensor<4x8xf32>
  // expected-error @+1 {{has no axis 2 in rank 2}}
  %0 = tile.concat %a axis 2 : tensor<4x8xf32> -> tensor<4x8xf32>
}

// -----

tile.launch @concat_part() {
  %a = arith.constant dense<0.0> : tensor<4x8xf32>
  %b = arith.constant dense<0.0> : tensor<4x4xf32>
  // expected-error @+1 {{needs a part of shape [4, 8], not 'tensor<4x4xf32>'}}
  %0 = tile.concat %a, %b axis 0 : tensor<4x8xf32>, tensor<4x4xf32> -> tensor<8x8xf32>
}

// -----

tile.launch @concat_total() {
  %a = arith.constant dense<0.0> : tensor<4x8xf32>
  // expected-error @+1 {{needs a result of shape [8, 8]}}
  %0 = tile.concat %a, %a axis 0 : tensor<4x8xf32>, tensor<4x8xf32> -> tensor<9x8xf32>
}

// -----

tile.launch @dot_depth() {
  %a = arith.constant dense<0.0> : tensor<4x8xf32>
  // expected-error @+1 {{multiplies 8 columns by 4 rows}}
  %0 = tile.dot %a, %a : tensor<4x8xf32>, tensor<4x8xf32> -> tensor<4x8xf32>
}

// -----

tile.launch @dot_types() {
  %a = arith.constant dense<0.0> : tensor<4x8xf32>
  %b = arith.constant dense<0.0> : tensor<8x8xf16>
  // expected-error @+1 {{mixes the element types}}
  %0 = tile.dot %a, %b : tensor<4x8xf32>, tensor<8x8xf16> -> tensor<4x8xf32>
}

// -----

tile.launch @dot_accumulator() {
  %a = arith.constant dense<0.0> : tensor<4x8xf32>
  %b = arith.constant dense<0.0> : tensor<8x8xf32>
  // expected-error @+1 {{needs an accumulator of shape [4, 8]}}
  %0 = tile.dot %a, %b, %b : tensor<4x8xf32>, tensor<8x8xf32>, tensor<8x8xf32> -> tensor<4x8xf32>
}

// -----

tile.launch @dot_result() {
  %a = arith.constant dense<0.0> : tensor<4x8xf32>
  %b = arith.constant dense<0.0> : tensor<8x8xf32>
  // expected-error @+1 {{needs a result of shape [4, 8]}}
  %0 = tile.dot %a, %b : tensor<4x8xf32>, tensor<8x8xf32> -> tensor<8x8xf32>
}

// -----

tile.launch @reduce_axis() {
  %a = arith.constant dense<0.0> : tensor<4x8xf32>
  // expected-error @+1 {{has no axis 2 in rank 2}}
  %0 = tile.reduce max %a axis 2 : tensor<4x8xf32> -> tensor<4xf32>
}

// -----

tile.launch @reduce_bools() {
  %a = arith.constant dense<true> : tensor<4xi1>
  // expected-error @+1 {{cannot sum i1}}
  %0 = tile.reduce sum %a axis 0 : tensor<4xi1> -> i1
}

// -----

tile.launch @reduce_result() {
  %a = arith.constant dense<0.0> : tensor<4x8xf32>
  // expected-error @+1 {{needs a result of shape [8]}}
  %0 = tile.reduce min %a axis 0 : tensor<4x8xf32> -> tensor<4xf32>
}

// -----

tile.launch @cumsum_axis() {
  %a = arith.constant dense<0.0> : tensor<4x8xf32>
  // expected-error @+1 {{has no axis 2 in rank 2}}
  %0 = tile.cumsum %a axis 2 : tensor<4x8xf32>
}

// -----

tile.launch @step_shift() {
  %scores = arith.constant dense<0.0> : tensor<4x8xf32>
  %row = arith.constant dense<0.0> : tensor<8xf32>
  // expected-error @+1 {{needs a shift and a sum of shape [4]}}
  %0:3 = tile.softmax_step %scores, %row, %row limit 40
      : (tensor<4x8xf32>, tensor<8xf32>, tensor<8xf32>) -> (tensor<4x8xf32>, tensor<8xf32>, tensor<8xf32>)
}

// -----

tile.launch @step_weights() {
  %scores = arith.constant dense<0.0> : tensor<4x8xf32>
  %row = arith.constant dense<0.0> : tensor<4xf32>
  // expected-error @+1 {{needs weights of shape [4, 8]}}
  %0:3 = tile.softmax_step %scores, %row, %row limit 40
      : (tensor<4x8xf32>, tensor<4xf32>, tensor<4xf32>) -> (tensor<4x4xf32>, tensor<4xf32>, tensor<4xf32>)
}

// -----

tile.launch @step_mask() {
  %scores = arith.constant dense<0.0> : tensor<4x8xf32>
  %row = arith.constant dense<0.0> : tensor<4xf32>
  %keep = arith.constant dense<true> : tensor<4x1xi1>
  // expected-error @+1 {{needs a mask of shape [4, 8]}}
  %0:3 = tile.softmax_step %scores, %row, %row keep %keep limit 40
      : (tensor<4x8xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4x1xi1>) -> (tensor<4x8xf32>, tensor<4xf32>, tensor<4xf32>)
}

// -----

tile.launch @step_drops_its_accumulator() {
  %scores = arith.constant dense<0.0> : tensor<4x8xf32>
  %row = arith.constant dense<0.0> : tensor<4xf32>
  %acc = arith.constant dense<0.0> : tensor<4x2xf32>
  // expected-error @+1 {{returns an accumulator exactly if it takes one}}
  %0:3 = tile.softmax_step %scores, %row, %row acc %acc limit 40
      : (tensor<4x8xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4x2xf32>) -> (tensor<4x8xf32>, tensor<4xf32>, tensor<4xf32>)
}

// -----

tile.launch @step_accumulator() {
  %scores = arith.constant dense<0.0> : tensor<4x8xf32>
  %row = arith.constant dense<0.0> : tensor<4xf32>
  %acc = arith.constant dense<0.0> : tensor<8x2xf32>
  // expected-error @+1 {{needs an accumulator of shape [4, 2]}}
  %0:4 = tile.softmax_step %scores, %row, %row acc %acc limit 40
      : (tensor<4x8xf32>, tensor<4xf32>, tensor<4xf32>, tensor<8x2xf32>) -> (tensor<4x8xf32>, tensor<4xf32>, tensor<4xf32>, tensor<8x2xf32>)
}

// -----

tile.launch @step_result() {
  %scores = arith.constant dense<0.0> : tensor<4x8xf32>
  %row = arith.constant dense<0.0> : tensor<4xf32>
  %acc = arith.constant dense<0.0> : tensor<4x2xf32>
  // expected-error @+1 {{needs a result of shape [4, 2]}}
  %0:4 = tile.softmax_step %scores, %row, %row acc %acc limit 40
      : (tensor<4x8xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4x2xf32>) -> (tensor<4x8xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4x4xf32>)
}
