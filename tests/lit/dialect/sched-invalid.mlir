// Each diagnostic of dialect/SchedVerifiers.cpp.
// RUN: attile-opt %s -split-input-file -verify-diagnostics

tile.launch @layout_letter() {
  // expected-error @+1 {{an axis is 'r', 'c', '-', or dots and digits to 6}}
  %0 = tile.iota : tensor<64xi32, #sched.layout<"x">>
}

// -----

tile.launch @layout_bit_twice(%n: i32) {
  // expected-error @+1 {{a layout uses each bit of a thread's number once}}
  %0 = tile.splat %n : i32 -> tensor<64x64xi32, #sched.layout<"r,..12">>
}

// -----

tile.launch @ring_of_cubes() {
  // expected-error @+1 {{holds vectors or matrices}}
  %r = sched.ring "r" slots 1 writers 1 readers 4 : <2x64x32xf16>
}

// -----

tile.launch @ring_without_readers() {
  // expected-error @+1 {{needs both writers and readers, or neither}}
  %r = sched.ring "r" slots 1 writers 1 readers 0 : <64x32xf16>
}

// -----

tile.launch @tile_in_one_thread() {
  sched.role "role" groups 0 {
    // expected-error @+1 {{needs a role of whole groups}}
    %0 = tile.iota : tensor<64xi32>
  }
}

// -----

tile.launch @meeting_of_one_thread(%n: i32) {
  sched.role "role" groups 0 {
    // expected-error @+1 {{needs a role of whole groups}}
    sched.meet %n groups 2
  }
}

// -----

tile.launch @draw_by_a_group(%n: i32) {
  sched.role "role" groups 1 {
    // expected-error @+1 {{needs a role of one thread}}
    %0 = sched.draw %n
  }
}

// -----

tile.launch @wait_without_barriers(%n: i32) {
  %r = sched.ring "r" slots 1 writers 0 readers 0 : <64x32xf16>
  // expected-error @+1 {{needs a ring with barriers}}
  sched.wait full %r[%n] phase %n : <64x32xf16>
}

// -----

tile.launch @arrive_without_barriers(%n: i32) {
  %r = sched.ring "r" slots 1 writers 0 readers 0 : <64x32xf16>
  // expected-error @+1 {{needs a ring with barriers}}
  sched.arrive free %r[%n] : <64x32xf16>
}

// -----

tile.launch @copy_in_without_barriers(%x: !tile.view<2 x f16>, %n: i32) {
  %r = sched.ring "r" slots 1 writers 0 readers 0 : <64x32xf16>
  // expected-error @+1 {{needs a ring with barriers}}
  sched.copy_in %x[%n to %n, %n to %n] to %r[%n] : !tile.view<2 x f16>, <64x32xf16>
}

// -----

tile.launch @copy_in_box(%x: !tile.view<2 x f16>, %n: i32) {
  %r = sched.ring "r" slots 1 writers 1 readers 4 : <64x32xf16>
  // expected-error @+1 {{has 1 ranges for a tile of rank 2}}
  sched.copy_in %x[%n, %n to %n] to %r[%n] : !tile.view<2 x f16>, <64x32xf16>
}

// -----

tile.launch @copy_out_type(%x: !tile.view<2 x f32>, %n: i32) {
  %r = sched.ring "r" slots 1 writers 1 readers 4 : <64x32xf16>
  %w = sched.window %r[%n] at(%n, %n) : <64x32xf16> -> <64x32xf16>
  // expected-error @+1 {{mixes the element types of 'f16' and 'f32'}}
  sched.copy_out %w, %x[%n to %n, %n to %n] : <64x32xf16>, !tile.view<2 x f32>
}

// -----

tile.launch @window_rank(%n: i32) {
  %r = sched.ring "r" slots 1 writers 1 readers 4 : <64x32xf16>
  // expected-error @+1 {{needs the rank and the element type of its ring}}
  %0 = sched.window %r[%n] at(%n) : <64x32xf16> -> <32xf16>
}

// -----

tile.launch @window_type(%n: i32) {
  %r = sched.ring "r" slots 1 writers 1 readers 4 : <64x32xf16>
  // expected-error @+1 {{needs the rank and the element type of its ring}}
  %0 = sched.window %r[%n] at(%n, %n) : <64x32xf16> -> <64x32xbf16>
}

// -----

tile.launch @transposed_window_size(%n: i32) {
  %r = sched.ring "r" slots 1 writers 1 readers 4 : <64x32xf16>
  // expected-error @+1 {{is larger than a slot}}
  %0 = sched.window %r[%n] at(%n, %n) transposed : <64x32xf16> -> <64x32xf16>
}

// -----

tile.launch @read_shape(%n: i32) {
  %r = sched.ring "r" slots 1 writers 1 readers 4 : <64x32xf16>
  %w = sched.window %r[%n] at(%n, %n) : <64x32xf16> -> <64x32xf16>
  // expected-error @+1 {{cannot turn 'tensor<64x32xf16>' into 'tensor<64x64xf16>'}}
  %0 = sched.read %w : <64x32xf16> -> tensor<64x64xf16>
}

// -----

tile.launch @write_type(%n: i32) {
  %r = sched.ring "r" slots 1 writers 1 readers 4 : <64x32xf16>
  %w = sched.window %r[%n] at(%n, %n) : <64x32xf16> -> <64x32xf16>
  %a = arith.constant dense<0.0> : tensor<64x32xf32>
  // expected-error @+1 {{cannot turn 'tensor<64x32xf32>' into 'tensor<64x32xf16>'}}
  sched.write %a, %w : tensor<64x32xf32>, <64x32xf16>
}

// -----

tile.launch @gather_from_a_matrix(%n: i32) {
  %r = sched.ring "r" slots 1 writers 1 readers 4 : <64x32xf16>
  // expected-error @+1 {{needs a ring of bytes}}
  %0 = sched.gather %r[%n] at %n : <64x32xf16>, i32 -> f16
}

// -----

tile.launch @scatter_offsets(%n: i32) {
  %r = sched.ring "r" slots 1 writers 0 readers 0 : <64xi8>
  %a = arith.constant dense<0.0> : tensor<4xf32>
  // expected-error @+1 {{needs an i32 offset for each element}}
  sched.scatter %a, %r[%n] at %n : tensor<4xf32>, <64xi8>, i32
}

// -----

tile.launch @dot_depth(%n: i32) {
  %r = sched.ring "r" slots 1 writers 1 readers 4 : <64x32xf16>
  %w = sched.window %r[%n] at(%n, %n) : <64x32xf16> -> <64x32xf16>
  // expected-error @+1 {{cannot multiply 'tensor<64x32xf16>' by 'tensor<64x32xf16>' into 'tensor<64x32xf32>'}}
  %0 = sched.dot %w, %w : !sched.window<64x32xf16>, !sched.window<64x32xf16> -> tensor<64x32xf32>
}

// -----

tile.launch @dot_accumulator(%n: i32) {
  %r = sched.ring "r" slots 1 writers 1 readers 4 : <64x32xf16>
  %w = sched.window %r[%n] at(%n, %n) : <64x32xf16> -> <64x32xf16>
  %a = arith.constant dense<0.0> : tensor<64x64xf16>
  %acc = arith.constant dense<0.0> : tensor<64x64xf32>
  // expected-error @+1 {{cannot turn 'tensor<64x64xf32>' into 'tensor<64x32xf32>'}}
  %0 = sched.dot %a, %w, %acc : tensor<64x64xf16>, !sched.window<64x32xf16>, tensor<64x64xf32> -> tensor<64x32xf32>
}

// -----

tile.launch @relayout_shape() {
  %a = arith.constant dense<0.0> : tensor<64xf32>
  // expected-error @+1 {{cannot turn 'tensor<64xf32>' into 'tensor<128xf32>'}}
  %0 = sched.relayout %a : tensor<64xf32> -> tensor<128xf32, #sched.layout<"r">>
}

// -----

tile.launch @gather_in_transposed(%x: !tile.view<1 x f16>, %n: i32) {
  %r = sched.ring "r" slots 1 writers 4 readers 4 : <64x64xf16>
  %w = sched.window %r[%n] at(%n, %n) transposed : <64x64xf16> -> <64x64xf16>
  %valid = arith.constant dense<true> : tensor<64x64xi1>
  %index = tile.splat %n : i32 -> tensor<64x64xi32>
  // expected-error @+1 {{needs a window that is not transposed}}
  sched.gather_in %x[%index] where %valid to %w
      : !sched.window<64x64xf16>, !tile.view<1 x f16>, tensor<64x64xi1>, tensor<64x64xi32>
}
