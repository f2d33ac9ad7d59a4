// RUN: attile-opt %s -tile-bound-loops | FileCheck %s

// Each end has a search. The iterations between them keep a test that is not of a mask.
// CHECK-LABEL: @skips
// CHECK-SAME:    (%[[BEGIN:[^:]*]]: i32, %[[END:[^:]*]]: i32,
// CHECK:         %[[PASSED:.*]]:2 = scf.while
// CHECK:         %[[FIRST:.*]] = arith.addi %[[BEGIN]], %[[PASSED]]#0
// CHECK:         %[[DROPPED:.*]]:2 = scf.while
// CHECK:         %[[STOP:.*]] = arith.subi %[[END]], %[[DROPPED]]#0
// CHECK:         scf.for %{{.*}} = %[[FIRST]] to %[[STOP]]
// CHECK:           scf.if
tile.launch @skips(%begin: i32, %end: i32, %n: i32) {
  %one = arith.constant 1 : i32
  scf.for %j = %begin to %end step %one : i32 {
    %skip = arith.cmpi sgt, %j, %n : i32
    scf.if %skip {
    } else {
      tile.breakpoint
    }
  }
}

// CHECK-LABEL: @works_outside_the_branch
// CHECK-NOT:     scf.while
tile.launch @works_outside_the_branch(%begin: i32, %end: i32, %n: i32) {
  %one = arith.constant 1 : i32
  scf.for %j = %begin to %end step %one : i32 {
    tile.print "every time"
    %skip = arith.cmpi sgt, %j, %n : i32
    scf.if %skip {
    } else {
      tile.breakpoint
    }
  }
}

// CHECK-LABEL:   @searches_once_for_an_outer_loop
// CHECK-COUNT-2:   scf.while
// CHECK:           scf.for
// CHECK-NOT:         scf.while
tile.launch @searches_once_for_an_outer_loop(%begin: i32, %end: i32, %n: i32) {
  %one = arith.constant 1 : i32
  scf.for %h = %begin to %end step %one : i32 {
    scf.for %j = %begin to %end step %one : i32 {
      %skip = arith.cmpi sgt, %j, %n : i32
      scf.if %skip {
      } else {
        tile.breakpoint
      }
    }
  }
}
