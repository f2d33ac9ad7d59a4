// RUN: attile-opt %s -tile-decompose -verify-diagnostics | FileCheck %s

!tile = tensor<8x8xf32>
!view = !tile.view<2 x f32>

// The tensor cores never see the running sum.
// CHECK-LABEL:   @f32_is_six_products
// CHECK:           %[[ACC:.*]] = tile.load
// CHECK-COUNT-6:   tile.dot {{.*}} : tensor<8x8xbf16>, tensor<8x8xbf16>
// CHECK-NEXT:      arith.addf %[[ACC]]
tile.launch @f32_is_six_products(%x: !view, %n: i32) {
  %a = tile.load %x[%n to %n, %n to %n] : !view -> !tile
  %0 = tile.dot %a, %a, %a : !tile, !tile, !tile -> !tile
}

// CHECK-LABEL:   @tf32_is_three
// CHECK-COUNT-3:   tile.dot {{.*}} : tensor<8x8xbf16>, tensor<8x8xbf16>
// CHECK-NOT:       tile.dot
tile.launch @tf32_is_three(%x: !view, %n: i32) {
  %a = tile.load %x[%n to %n, %n to %n] : !view -> !tile
  %0 = tile.dot tf32 %a, %a : !tile, !tile -> !tile
}

// CHECK-LABEL: @eight_bits_widen_outside_the_loop
// CHECK:         arith.extf {{.*}} to tensor<8x8xf16>
// CHECK:         scf.for
// CHECK-NEXT:      tile.dot {{.*}} : tensor<8x8xf16>, tensor<8x8xf16>
tile.launch @eight_bits_widen_outside_the_loop(%x: !tile.view<2 x f8E5M2>, %n: i32) {
  %a = tile.load %x[%n to %n, %n to %n] : !tile.view<2 x f8E5M2> -> tensor<8x8xf8E5M2>
  scf.for %i = %n to %n step %n : i32 {
    %0 = tile.dot %a, %a : tensor<8x8xf8E5M2>, tensor<8x8xf8E5M2> -> !tile
  }
}

// CHECK-LABEL: @debugging_goes
// CHECK-NOT:     tile.{{print|breakpoint}}
tile.launch @debugging_goes() {
  // expected-remark @+1 {{this prints only if attile itself calls the kernel}}
  tile.print "here"
  tile.breakpoint
}
