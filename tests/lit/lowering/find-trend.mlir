// RUN: attile-opt %s -tile-find-trend | FileCheck %s

// CHECK-LABEL: @even
// CHECK:         tile.grid ({{.*}}) {{{$}}
// CHECK-NOT:     trend
tile.launch @even(%n: i32) {
  tile.grid (%i) in (%n) {
    scf.for %j = %n to %n step %n : i32 {
    }
  }
}

// CHECK-LABEL: @stop_rises
// CHECK:         trend = 1
tile.launch @stop_rises(%n: i32) {
  tile.grid (%i) in (%n) {
    scf.for %j = %n to %i step %n : i32 {
    }
  }
}

// CHECK-LABEL: @start_rises
// CHECK:         trend = -1
tile.launch @start_rises(%n: i32) {
  tile.grid (%i) in (%n) {
    scf.for %j = %i to %n step %n : i32 {
    }
  }
}

// CHECK-LABEL: @skips_above_the_diagonal
// CHECK:         trend = 1
tile.launch @skips_above_the_diagonal(%n: i32) {
  tile.grid (%i) in (%n) {
    scf.for %j = %n to %n step %n : i32 {
      %above = arith.cmpi sgt, %j, %i : i32
      scf.if %above {
      } else {
        tile.breakpoint
      }
    }
  }
}

// CHECK-LABEL: @varies_with_another_index
// CHECK:         trend = 0
tile.launch @varies_with_another_index(%n: i32) {
  tile.grid (%b, %i) in (%n, %n) {
    scf.for %j = %n to %b step %n : i32 {
    }
  }
}

// CHECK-LABEL: @the_first_points_skip_nothing
// CHECK:         heavy_start, trend = 0
tile.launch @the_first_points_skip_nothing(%n: i32) {
  tile.grid (%i) in (%n) {
    scf.for %j = %n to %n step %n : i32 {
      %own = tile.splat %i : i32 -> tensor<4xi32>
      %other = tile.splat %j : i32 -> tensor<4xi32>
      %few = tile.splat %n : i32 -> tensor<4xi32>
      %near = arith.cmpi eq, %own, %other : tensor<4xi32>
      %early = arith.cmpi slt, %own, %few : tensor<4xi32>
      %keep = arith.ori %near, %early : tensor<4xi1>
      %hidden = tile.hidden %keep : tensor<4xi1>
      scf.if %hidden {
      } else {
        tile.breakpoint
      }
    }
  }
}
