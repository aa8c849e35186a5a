# Token ids become one unit vector a sentence. sentences.py fetches model.onnx and runs this graph.
format: 1
name: sentences

inputs:
  ids: {dtype: i64, shape: [batch, seq], range: [0, 30521]}
  mask: {dtype: i64, shape: [batch, seq], range: [0, 1]}
  segments: {dtype: i64, shape: [batch, seq], range: [0, 1]}

nodes:
  minilm:
    onnx: model.onnx
    inputs: {input_ids: ids, attention_mask: mask, token_type_ids: segments}
    outputs: {last_hidden_state: hidden}
  pooled: {op: masked_mean_pool, inputs: [hidden, mask]}
  embedding: {op: l2_normalize, inputs: [pooled]}

outputs: [embedding]

dims:
  seq: 1..512
assume:
  - sum(mask, axis=1) >= 1
