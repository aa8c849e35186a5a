# Graphs that fail somewhere in their domain, in ONNX's text syntax. `equal` says whether a rewrite that is equal
# in real arithmetic mends it (model-labelled). Float inputs are `usual` within -1..1, or as given.

vae-kl:
  inputs: float[2,4] mu, float[2,4] v
  nodes: e=Exp(v)  q=Mul(mu,mu)  a=Add(v,one)  b=Sub(a,q)  c=Sub(b,e)  y=ReduceSum(c)
  ranges: {mu: -50..50, v: -100..100}
vae-log-variance:
  inputs: float[2,4] x
  nodes: s=Softplus(x)  q=Mul(s,s)  l=Log(q)  y=Sub(q,l)
  ranges: {x: -120..20}
bce-of-logits:
  inputs: float[8] x, float[8] t
  nodes: p=Sigmoid(x)  a=Log(p)  q=Sub(one,p)  b=Log(q)  u=Sub(one,t)  c=Mul(t,a)  d=Mul(u,b)  y=Add(c,d)
  ranges: {x: -200..200, t: 0..1}
  equal: true
bce-of-probabilities:
  inputs: float[8] p, float[8] t
  nodes: a=Log(p)  q=Sub(one,p)  b=Log(q)  u=Sub(one,t)  c=Mul(t,a)  d=Mul(u,b)  y=Add(c,d)
  ranges: {p: 0..1, t: 0..1}
bce-lost-epsilon:
  inputs: float[8] x
  nodes: p=Sigmoid(x)  top=Sub(one,e12)  c=Clip(p,e12,top)  q=Sub(one,c)  y=Log(q)
  ranges: {x: -50..50}
kl-of-logits:
  inputs: float[2,4] a, float[2,4] b
  nodes: p=Softmax(a)  q=Softmax(b)  r=Div(p,q)  l=Log(r)  w=Mul(p,l)  y=ReduceSum(w,i1)
  ranges: {a: -100..100, b: -100..100}
  equal: true
kl-of-probabilities:
  inputs: float[2,4] p, float[2,4] q
  nodes: r=Div(p,q)  l=Log(r)  w=Mul(p,l)  y=ReduceSum(w,i1)
  ranges: {p: 0..1, q: 0..1}
cross-entropy-by-hand:
  inputs: float[2,4] x, int64[2,1] k
  nodes: e=Exp(x)  s=ReduceSum(e,i1)  p=Div(e,s)  g=GatherElements<axis=1>(p,k)  y=Log(g)
  ranges: {x: -200..200, k: 0..3}
  equal: true
masked-softmax:
  inputs: float[2,4] x, float[2,4] m
  nodes: e=Exp(x)  w=Mul(e,m)  s=ReduceSum(w,i1)  y=Div(w,s)
  ranges: {x: -100..100, m: 0..1}
masked-attention:
  inputs: float[2,4] x, int64[2,4] m
  nodes: b=Cast<to=9>(m)  s=Where(b,x,ninf)  y=Softmax(s)
  ranges: {x: -30..30, m: 0..1}
masked-mean:
  inputs: float[2,4] x, int64[2,4] m
  nodes: f=Cast<to=1>(m)  w=Mul(x,f)  s=ReduceSum(w,i1)  n=ReduceSum(f,i1)  y=Div(s,n)
  ranges: {x: -30..30, m: 0..1}
cosine:
  inputs: float[2,8] x, float[2,8] z
  nodes: p=Mul(x,z)  d=ReduceSum(p,i1)  a=ReduceL2(x,i1)  b=ReduceL2(z,i1)  n=Mul(a,b)  y=Div(d,n)
  ranges: {x: -10..10, z: -10..10}
arcface-sine:
  inputs: float[2,8] x, float[3,8] z
  nodes: a=ReduceL2(x,i1)  c=Max(a,e12)  u=Div(x,c)  b=ReduceL2(z,i1)  d=Max(b,e12)  v=Div(z,d)
    t=Transpose<perm=[1,0]>(v)  s=MatMul(u,t)  q=Pow(s,two)  r=Sub(one,q)  y=Sqrt(r)
  ranges: {x: -10..10, z: -10..10}
  equal: true
pairwise-distances:
  inputs: float[3,4] x, float[2,4] z
  nodes: a=ReduceSumSquare(x,i1)  b=ReduceSumSquare(z,i1)  c=Transpose(b)  t=Transpose(z)  p=MatMul(x,t)
    s=Add(a,c)  d=Mul(p,two)  q=Sub(s,d)  y=Sqrt(q)
  ranges: {x: -100..100, z: -100..100}
  equal: true
standardise:
  inputs: float[2,8] x
  nodes: m=ReduceMean(x,i1)  d=Sub(x,m)  q=Mul(d,d)  v=ReduceMean(q,i1)  s=Sqrt(v)  y=Div(d,s)
  ranges: {x: -100..100}
min-max-scaling:
  inputs: float[2,8] x
  nodes: a=ReduceMin(x,i1)  b=ReduceMax(x,i1)  n=Sub(x,a)  d=Sub(b,a)  y=Div(n,d)
  ranges: {x: -9..9}
relative-error:
  inputs: float[8] x, float[8] t
  nodes: d=Sub(x,t)  r=Div(d,t)  a=Abs(r)  y=ReduceMean(a)
  ranges: {x: -100..100, t: -100..100}
gamma-correction:
  inputs: float[8] x
  nodes: g=Div(one,three)  y=Pow(x,g)
  ranges: {x: -0.01..1}
logit:
  inputs: float[8] p
  nodes: q=Sub(one,p)  r=Div(p,q)  y=Log(r)
  ranges: {p: 0..1}
box-decoding:
  inputs: float[8] d, float[8] w
  nodes: e=Exp(d)  s=Mul(e,w)  y=Mul(s,s)
  ranges: {d: -100..100, w: 0..1000}
attention-in-f16:
  inputs: float16[2,64] q, float16[64,2] k
  nodes: s=MatMul(q,k)  c=CastLike(eight,q)  t=Div(s,c)  y=Softmax(t)
  ranges: {q: -60..60, k: -60..60}
  equal: true
large-attention-in-f16:
  inputs: float16[2,64] q, float16[64,2] k
  nodes: s=MatMul(q,k)  c=CastLike(eight,q)  t=Div(s,c)  y=Softmax(t)
  ranges: {q: -300..300, k: -300..300}
  equal: true
rms-norm-in-f16:
  inputs: float16[2,8] x
  nodes: q=Mul(x,x)  m=ReduceMean(q,i1)  c=CastLike(e4,x)  e=Add(m,c)  s=Sqrt(e)  y=Div(x,s)
  ranges: {x: -3000..3000}
  equal: true
lost-floor-in-f16:
  inputs: float16[2,8] x
  nodes: n=ReduceL2(x,i1)  c=CastLike(e12,x)  f=Max(n,c)  y=Div(x,f)
  ranges: {x: -10..10}
  equal: true
integer-product:
  inputs: int32[4] a, int32[4] b
  nodes: p=Mul(a,b)  c=CastLike(big,a)  y=Div(p,c)
  ranges: {a: -100000..100000, b: -100000..100000}
  equal: true
pixel-average:
  inputs: uint8[4] a, uint8[4] b
  nodes: s=Add(a,b)  c=CastLike(two,a)  y=Div(s,c)
  ranges: {}
  equal: true
pixel-cast:
  inputs: float[4] x
  nodes: c=CastLike(big,x)  s=Mul(x,c)  y=Cast<to=5>(s)
  ranges: {x: -40..40}
histogram-bin:
  inputs: float[4] x, float[n] t
  nodes: s=Mul(x,eight)  k=Cast<to=7>(s)  y=Gather(t,k)
  ranges: {x: 0..1, t: 0..1}
angle:
  inputs: float[2,3] x, float[2,3] z
  nodes: p=Mul(x,z)  d=ReduceSum(p,i1)  a=ReduceL2(x,i1)  b=ReduceL2(z,i1)  n=Mul(a,b)  c=Div(d,n)  y=Acos(c)
  ranges: {x: 0.1..10, z: 0.1..10}
  equal: true
