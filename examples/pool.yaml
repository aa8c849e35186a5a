# Token vectors become one unit vector a sentence.
format: 1
name: pool

inputs:
  hidden: {dtype: f32, shape: [batch, seq, 384], range: [-50, 50]}
  mask: {dtype: i64, shape: [batch, seq], range: [0, 1]}

nodes:
  pooled: {op: masked_mean_pool, inputs: [hidden, mask]}
  embedding: {op: l2_normalize, inputs: [pooled]}

outputs: [embedding]

dims:
  seq: 1..512
assume:
  - sum(mask, axis=1) >= 1
