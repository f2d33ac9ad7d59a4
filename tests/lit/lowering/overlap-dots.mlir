// RUN: attile-opt %s -sched-overlap-dots | FileCheck %s

!ring = !sched.ring<64x64xbf16>
!window = !sched.window<64x64xbf16>
!sum = tensor<64x64xf32>

// CHECK-LABEL: @wait_and_release_sink_to_the_first_use
// CHECK:         sched.dot %
// CHECK-NEXT:    tile.iota
// CHECK-NEXT:    sched.dot_wait pending 0
// CHECK-NEXT:    sched.arrive free
// CHECK-NEXT:    math.exp
tile.launch @wait_and_release_sink_to_the_first_use(%n: i32) {
  %ring = sched.ring "x" slots 1 writers 1 readers 4 : !ring
  sched.role "consumer" groups 1 {
    %w = sched.window %ring[%n] at(%n, %n) : !ring -> !window
    %started = sched.dot %w, %w : !window, !window -> !sum
    %done = sched.dot_wait pending 0(%started : !sum)
    sched.arrive free %ring[%n] : !ring
    %other = tile.iota : tensor<64xi32>
    %used = math.exp %done : !sum
  }
}

// CHECK-LABEL: @small_dots_start_side_by_side
// CHECK:         sched.dot %
// CHECK-NEXT:    sched.dot %
// CHECK-NEXT:    sched.dot_wait pending 1
// CHECK-NEXT:    math.exp
// CHECK-NEXT:    sched.dot_wait pending 0
// CHECK-NEXT:    arith.mulf
tile.launch @small_dots_start_side_by_side(%n: i32) {
  %ring = sched.ring "x" slots 1 writers 1 readers 4 : !ring
  sched.role "consumer" groups 1 {
    %w = sched.window %ring[%n] at(%n, %n) : !ring -> !window
    %0 = sched.dot %w, %w : !window, !window -> !sum
    %first = sched.dot_wait pending 0(%0 : !sum)
    %grown = math.exp %first : !sum
    %1 = sched.dot %w, %w : !window, !window -> !sum
    %second = sched.dot_wait pending 0(%1 : !sum)
    %both = arith.mulf %grown, %second : !sum
  }
}

// CHECK-LABEL: @not_past_control_flow_with_barriers
// CHECK:         sched.dot_wait pending 0
// CHECK-NEXT:    scf.if
tile.launch @not_past_control_flow_with_barriers(%n: i32, %c: i1) {
  %ring = sched.ring "x" slots 1 writers 1 readers 4 : !ring
  sched.role "consumer" groups 1 {
    %w = sched.window %ring[%n] at(%n, %n) : !ring -> !window
    %started = sched.dot %w, %w : !window, !window -> !sum
    %done = sched.dot_wait pending 0(%started : !sum)
    scf.if %c {
      sched.wait full %ring[%n] phase %n : !ring
    }
    %used = math.exp %done : !sum
  }
}

// CHECK-LABEL: @a_row_is_read_before_small_dots
// CHECK:         sched.wait full
// CHECK:         sched.read
// CHECK-NEXT:    sched.dot %
tile.launch @a_row_is_read_before_small_dots(%n: i32, %view: !tile.view<1 x f32>) {
  %ring = sched.ring "x" slots 1 writers 1 readers 4 : !ring
  %rows = sched.ring "row" slots 1 writers 1 readers 4 : !sched.ring<64xf32>
  sched.role "producer" groups 0 {
    sched.copy_in %view[%n to %n] to %rows[%n] : !tile.view<1 x f32>, !sched.ring<64xf32>
  }
  sched.role "consumer" groups 1 {
    %w = sched.window %ring[%n] at(%n, %n) : !ring -> !window
    %started = sched.dot %w, %w : !window, !window -> !sum
    %done = sched.dot_wait pending 0(%started : !sum)
    sched.wait full %rows[%n] phase %n : !sched.ring<64xf32>
    %line = sched.window %rows[%n] at(%n) : !sched.ring<64xf32> -> !sched.window<64xf32>
    %row = sched.read %line : !sched.window<64xf32> -> tensor<64xf32, #sched.layout<"c">>
  }
}
