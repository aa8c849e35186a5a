format: 1
dims: {batch: [1, 8]}
ranges: {x: -1e-3..2}
assume: x >= 0
require: [error(y) <= 1e-2]
waive: {float-overflow@total: a reason}
precision: f16
keep_f32: [total]
