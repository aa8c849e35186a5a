# Small graphs of the kinds that people write, in ONNX's text syntax, with their true verdicts (model-labelled).

cos-sim eps:
  inputs: float[2,8] x, float[2,8] z
  nodes: p=Mul(x,z)  d=ReduceSum(p,i1)  a=ReduceL2(x,i1)  b=ReduceL2(z,i1)  n=Mul(a,b)  s=Max(n,e8)  y=Div(d,s)
  spec: {ranges: {x: -10..10, z: -10..10}}
  verdict: proved
cos-sim bare:
  inputs: float[2,8] x, float[2,8] z
  nodes: p=Mul(x,z)  d=ReduceSum(p,i1)  a=ReduceL2(x,i1)  b=ReduceL2(z,i1)  n=Mul(a,b)  y=Div(d,n)
  spec: {ranges: {x: -10..10, z: -10..10}}
  verdict: refuted
rms:
  inputs: float[2,8] x
  nodes: q=Pow(x,two)  m=ReduceMean(q,i1)  e=Add(m,eps)  s=Sqrt(e)  r=Reciprocal(s)  y=Mul(x,r)
  spec: {ranges: {x: -10000..10000}, require: ["-2.9<=y<=2.9"]}
  verdict: proved
rms pow -0.5:
  inputs: float[2,8] x
  nodes: q=Mul(x,x)  m=ReduceMean(q,i1)  e=Add(m,eps)  h=Neg(half)  r=Pow(e,h)  y=Mul(x,r)
  spec: {ranges: {x: -10000..10000}, require: ["-2.9<=y<=2.9"]}
  verdict: proved
ln other axis:
  inputs: float[2,8] x
  nodes: mu=ReduceMean(x,i1)  d=Sub(x,mu)  q=Mul(d,d)  m=ReduceMean(q,i0)  e=Add(m,eps)  s=Sqrt(e)  y=Div(d,s)
  spec: {ranges: {x: -100..100}, require: ["-1.5<=y<=1.5"]}
  verdict: proved
ln other tensor:
  inputs: float[2,8] x, float[2,8] z
  nodes: q=Mul(z,z)  m=ReduceMean(q,i1)  e=Add(m,eps)  s=Sqrt(e)  y=Div(x,s)
  spec: {ranges: {x: -100..100, z: -100..100}, require: ["-3<=y<=3"]}
  verdict: refuted
std+eps:
  inputs: float[2,8] x
  nodes: mu=ReduceMean(x,i1)  d=Sub(x,mu)  q=Mul(d,d)  m=ReduceMean(q,i1)  s=Sqrt(m)  e=Add(s,eps)  y=Div(d,e)
  spec: {ranges: {x: -100..100}, require: ["-2.9<=y<=2.9"]}
  verdict: proved
minmax norm:
  inputs: float[2,8] x
  nodes: a=ReduceMin(x,i1)  b=ReduceMax(x,i1)  n=Sub(x,a)  d=Sub(b,a)  y=Div(n,d)
  spec: {ranges: {x: -9..9}}
  verdict: refuted
minmax eps:
  inputs: float[2,8] x
  nodes: a=ReduceMin(x,i1)  b=ReduceMax(x,i1)  n=Sub(x,a)  d=Sub(b,a)  e=Add(d,e8)  y=Div(n,e)
  spec: {ranges: {x: -9..9}, require: ["0<=y<=1"]}
  verdict: proved
lse:
  inputs: float[2,8] x
  nodes: m=ReduceMax(x,i1)  d=Sub(x,m)  e=Exp(d)  s=ReduceSum(e,i1)  l=Log(s)  y=Add(l,m)
  spec: {ranges: {x: -1e+30..1e+30}}
  verdict: proved
lse wrong axis:
  inputs: float[2,8] x
  nodes: m=ReduceMax(x,i0)  d=Sub(x,m)  e=Exp(d)  s=ReduceSum(e,i1)  y=Log(s)
  spec: {ranges: {x: -100..100}}
  verdict: refuted
lse dropped axis:
  inputs: float[4,4] x
  nodes: m=ReduceMax<keepdims=0>(x,i1)  d=Sub(x,m)  e=Exp(d)  s=ReduceSum(e,i1)  y=Div(e,s)
  spec: {ranges: {x: -100..100}}
  verdict: refuted
lse op:
  inputs: float[2,8] x
  nodes: y=ReduceLogSumExp(x,i1)
  spec: {}
  verdict: proved
logsoftmax:
  inputs: float[2,8] x
  nodes: y=LogSoftmax(x)
  spec: {ranges: {x: -1e+30..1e+30}}
  verdict: proved
logsoftmax full:
  inputs: float[2,8] x
  nodes: y=LogSoftmax(x)
  spec: {}
  verdict: refuted
softmax full:
  inputs: float[2,8] x
  nodes: y=Softmax(x)
  spec: {}
  verdict: proved
entropy:
  inputs: float[2,8] x
  nodes: p=Softmax(x)  l=Log(p)  y=Mul(p,l)
  spec: {ranges: {x: -60..60}}
  verdict: refuted
entropy eps:
  inputs: float[2,8] x
  nodes: p=Softmax(x)  q=Add(p,e12)  l=Log(q)  y=Mul(p,l)
  spec: {}
  verdict: proved
sigmoid by hand:
  inputs: float[2,8] x
  nodes: n=Neg(x)  e=Exp(n)  s=Add(one,e)  y=Div(one,s)
  spec: {ranges: {x: -100..100}}
  verdict: refuted
tanh by hand:
  inputs: float[2,8] x
  nodes: n=Neg(x)  a=Exp(x)  b=Exp(n)  u=Sub(a,b)  v=Add(a,b)  y=Div(u,v)
  spec: {ranges: {x: -80..80}}
  verdict: proved
softsign:
  inputs: float[2,8] x
  nodes: a=Abs(x)  d=Add(a,one)  y=Div(x,d)
  spec: {require: ["-1<=y<=1"]}
  verdict: proved
atanh:
  inputs: float[2,8] x
  nodes: t1=Tanh(x)  a=Add(one,t1)  b=Sub(one,t1)  q=Div(a,b)  y=Log(q)
  spec: {ranges: {x: -20..20}}
  verdict: refuted
atanh ok:
  inputs: float[2,8] x
  nodes: t1=Tanh(x)  a=Add(one,t1)  b=Sub(one,t1)  q=Div(a,b)  y=Log(q)
  spec: {ranges: {x: -5..5}}
  verdict: proved
sqrt1-c2:
  inputs: float[2,8] x
  nodes: c=Cos(x)  q=Mul(c,c)  d=Sub(one,q)  y=Sqrt(d)
  spec: {}
  verdict: proved
dist expand:
  inputs: float[2,8] x, float[2,8] z
  nodes: a=ReduceSumSquare(x,i1)  b=ReduceSumSquare(z,i1)  p=Mul(x,z)  c=ReduceSum(p,i1)  c2=Mul(c,two)  s=Add(a,b)  d=Sub(s,c2)  y=Sqrt(d)
  spec: {ranges: {x: -9..9, z: -9..9}}
  verdict: refuted
dist relu:
  inputs: float[2,8] x, float[2,8] z
  nodes: a=ReduceSumSquare(x,i1)  b=ReduceSumSquare(z,i1)  p=Mul(x,z)  c=ReduceSum(p,i1)  c2=Mul(c,two)  s=Add(a,b)  d=Sub(s,c2)  r=Relu(d)  y=Sqrt(r)
  spec: {ranges: {x: -9..9, z: -9..9}}
  verdict: proved
mask mul inf:
  inputs: float[2,8] x, float[2,8] m
  nodes: b=Mul(m,ninf)  s=Add(x,b)  y=Softmax(s)
  spec: {ranges: {x: -9..9, m: 0..1}}
  verdict: refuted
causal:
  inputs: float[n,n] x
  nodes: sh=Shape(x)  o=ConstantOfShape<value=float[1]{1}>(sh)  tr=Trilu<upper=0>(o)  k=Cast<to=9>(tr)  s=Where(k,x,ninf)  y=Softmax(s)
  spec: {ranges: {x: -9..9}}
  verdict: proved
strict causal:
  inputs: float[n,n] x
  nodes: sh=Shape(x)  o=ConstantOfShape<value=float[1]{1}>(sh)  tr=Trilu<upper=0>(o,sm1)  k=Cast<to=9>(tr)  s=Where(k,x,ninf)  y=Softmax(s)
  spec: {ranges: {x: -9..9}}
  verdict: refuted
mask assumed:
  inputs: float[2,8] x, bool[2,8] k
  nodes: s=Where(k,x,ninf)  y=Softmax(s)
  spec: {ranges: {x: -9..9}, assume: ["sum(k, axis=1) >= 1"]}
  verdict: proved
mask assumed int:
  inputs: float[b,n] x, int64[b,n] m
  nodes: k=Cast<to=9>(m)  s=Where(k,x,ninf)  y=Softmax(s)
  spec: {ranges: {x: -9..9, m: 0..1}, assume: ["sum(m, axis=1) >= 1"]}
  verdict: proved
two masks f16:
  inputs: float[2,8] x, float[2,8] m
  nodes: a=Mul(m,big)  s=Add(x,a)  y=Softmax(s)
  spec: {ranges: {x: -9..9, m: 0..1}, precision: f16}
  verdict: refuted
safe div:
  inputs: float[2,8] x, float[2,8] z
  nodes: e=Equal(z,zero)  d=Where(e,one,z)  y=Div(x,d)
  spec: {ranges: {x: -9..9, z: -9..9}}
  verdict: refuted
safe div abs:
  inputs: float[2,8] x, float[2,8] z
  nodes: a=Abs(z)  e=Less(a,e8)  d=Where(e,one,z)  y=Div(x,d)
  spec: {ranges: {x: -9..9, z: -9..9}}
  verdict: proved
safe div int:
  inputs: float[4] x, int64[4] c
  nodes: f=Cast<to=1>(c)  q=Div(x,f)  e=Equal(c,s0)  y=Where(e,zero,q)
  spec: {}
  verdict: proved
second reader:
  inputs: float[2,8] x
  nodes: l=Log(x)  f=Greater(x,zero)  w=Where(f,l,zero)  y=Add(w,l)
  spec: {}
  verdict: refuted
elu:
  inputs: float[2,8] x
  nodes: e=Exp(x)  m=Sub(e,one)  f=Greater(x,zero)  y=Where(f,x,m)
  spec: {}
  verdict: proved
elu by mask:
  inputs: float[2,8] x
  nodes: e=Exp(x)  f=Less(x,zero)  g=Cast<to=1>(f)  y=Mul(e,g)
  spec: {ranges: {x: -100..100}}
  verdict: refuted
pow neg:
  inputs: float[2,8] x
  nodes: y=Pow(x,half)
  spec: {ranges: {x: -1..1}}
  verdict: refuted
pow var:
  inputs: float[2,8] x, float[2,8] z
  nodes: y=Pow(x,z)
  spec: {ranges: {x: 0..10, z: 0..30}}
  verdict: proved
pow var over:
  inputs: float[2,8] x, float[2,8] z
  nodes: y=Pow(x,z)
  spec: {ranges: {x: 0..10, z: 0..39}}
  verdict: refuted
cube:
  inputs: float[2,8] x
  nodes: y=Pow(x,three)
  spec: {ranges: {x: -6e+12..6e+12}}
  verdict: proved
gelu spelled f16:
  inputs: float[2,8] x
  nodes: c=Pow(x,three)  a=Add(x,c)  y=Tanh(a)
  spec: {ranges: {x: -50..50}, precision: f16}
  verdict: refuted
quant:
  inputs: float[2,8] x
  nodes: a=Abs(x)  m=ReduceMax(a)  s=Div(m,c127)  q=Div(x,s)  r=Round(q)  y=Cast<to=3>(r)
  spec: {ranges: {x: -9..9}}
  verdict: refuted
quant floor:
  inputs: float[2,8] x
  nodes: a=Abs(x)  m=ReduceMax(a)  mm=Max(m,eps)  s=Div(mm,c127)  q=Div(x,s)  r=Round(q)  y=Cast<to=3>(r)
  spec: {ranges: {x: -9..9}}
  verdict: proved
to u8:
  inputs: float[2,8] x
  nodes: s=Sigmoid(x)  p=Mul(s,c255)  y=Cast<to=2>(p)
  spec: {}
  verdict: proved
argmax gather:
  inputs: float[2,4] x
  nodes: a=ArgMax<axis=1>(x)  y=Gather(t,a)
  spec: {}
  verdict: proved
argmax gather over:
  inputs: float[2,5] x
  nodes: a=ArgMax<axis=1>(x)  y=Gather(t,a)
  spec: {}
  verdict: refuted
mod gather:
  inputs: int64[3] i
  nodes: m=Mod(i,s4)  y=Gather(t,m)
  spec: {}
  verdict: proved
last token:
  inputs: float[1,n] x, int64[1,n] m
  nodes: c=ReduceSum(m,i1)  l=Sub(c,s1)  y=GatherElements<axis=1>(x,l)
  spec: {ranges: {m: 0..1}}
  verdict: proved
count as idx:
  inputs: float[1,n] x, int64[1,n] m
  nodes: c=ReduceSum(m,i1)  y=GatherElements<axis=1>(x,c)
  spec: {ranges: {m: 0..1}}
  verdict: refuted
bucket:
  inputs: float[2,8] x
  nodes: f=Cast<to=1>(s4)  p=Mul(x,f)  i=Cast<to=7>(p)  y=Gather(t,i)
  spec: {ranges: {x: 0..1}}
  verdict: refuted
bucket ok:
  inputs: float[2,8] x
  nodes: f=Cast<to=1>(s4)  p=Mul(x,f)  i=Cast<to=7>(p)  y=Gather(t,i)
  spec: {ranges: {x: 0..0.999}}
  verdict: proved
bessel:
  inputs: float[n] x
  nodes: s=Shape(x)  k=Sub(s,s1)  f=Cast<to=1>(k)  q=ReduceSumSquare(x)  y=Div(q,f)
  spec: {ranges: {x: -9..9}}
  verdict: refuted
bessel ok:
  inputs: float[n] x
  nodes: s=Shape(x)  k=Sub(s,s1)  f=Cast<to=1>(k)  q=ReduceSumSquare(x)  y=Div(q,f)
  spec: {ranges: {x: -9..9}, dims: {n: 2..9999}}
  verdict: proved
prod:
  inputs: float[n] x
  nodes: y=ReduceProd(x)
  spec: {ranges: {x: -2..2}, dims: {n: 1..127}}
  verdict: proved
prod over:
  inputs: float[n] x
  nodes: y=ReduceProd(x)
  spec: {ranges: {x: -2..2}, dims: {n: 1..128}}
  verdict: refuted
log prod:
  inputs: float[200] x
  nodes: p=ReduceProd(x)  y=Log(p)
  spec: {ranges: {x: 0.1..1}}
  verdict: refuted
neg min:
  inputs: int64[2] i
  nodes: y=Abs(i)
  spec: {}
  verdict: refuted
i32 sq:
  inputs: int32[2] i
  nodes: y=Mul(i,i)
  spec: {ranges: {i: -46340..46340}}
  verdict: proved
sum to one:
  inputs: float[2,8] x
  nodes: s=ReduceSum(x,i1)  y=Div(x,s)
  spec: {ranges: {x: 0.001..9}, require: ["0<=y<=1"]}
  verdict: proved
sum signed:
  inputs: float[2,8] x
  nodes: s=ReduceSum(x,i1)  y=Div(x,s)
  spec: {ranges: {x: -1..9}}
  verdict: refuted
"a<=b":
  inputs: float[2,8] x, float[2,8] z
  nodes: d=Sub(z,x)  y=Sqrt(d)
  spec: {ranges: {x: -9..9, z: -9..9}, assume: ["x <= z"]}
  verdict: proved
x-x2:
  inputs: float[2,8] x
  nodes: q=Mul(x,x)  d=Sub(x,q)  y=Sqrt(d)
  spec: {ranges: {x: 0..1}}
  verdict: proved
quadratic:
  inputs: float[1] a, float[1] b
  nodes: bb=Mul(b,b)  f=Mul(a,two)  d=Sub(bb,f)  y=Sqrt(d)
  spec: {ranges: {a: 0..2, b: 2..9}}
  verdict: proved
attention:
  inputs: float[n,8] q, float[n,8] k, float[n,8] v
  nodes: kt=Transpose(k)  s=MatMul(q,kt)  p=Softmax(s)  y=MatMul(p,v)
  spec: {ranges: {q: -9..9, k: -9..9, v: -1..1}, dims: {n: 1..512}, require: ["-1.001<=y<=1.001"]}
  verdict: proved
"attention<=1":
  inputs: float[n,8] q, float[n,8] k, float[n,8] v
  nodes: kt=Transpose(k)  s=MatMul(q,kt)  p=Softmax(s)  y=MatMul(p,v)
  spec: {ranges: {q: -9..9, k: -9..9, v: -1..1}, dims: {n: 1..512}, require: ["y<=1"]}
  verdict: refuted
"softmax>0":
  inputs: float[2,8] x
  nodes: y=Softmax(x)
  spec: {ranges: {x: -60..60}, require: ["y>0"]}
  verdict: refuted
"sigmoid<1":
  inputs: float[2,8] x
  nodes: y=Sigmoid(x)
  spec: {ranges: {x: -20..20}, require: ["y<1"]}
  verdict: refuted
rowsum:
  inputs: float[2,8] x
  nodes: y=Softmax(x)
  spec: {require: ["0.999 <= sum(y,axis=1) <= 1.001"]}
  verdict: proved
iou:
  inputs: float[3] a, float[3] b
  nodes: i=Min(a,b)  s=Add(a,b)  u=Sub(s,i)  y=Div(i,u)
  spec: {ranges: {a: 1..100, b: 1..100}}
  verdict: proved
f16 sum:
  inputs: float[n] x
  nodes: y=ReduceSum(x)
  spec: {ranges: {x: 0..1}, precision: f16, dims: {n: 1..100000}}
  verdict: refuted
f16 mean:
  inputs: float[n] x
  nodes: y=ReduceMean(x)
  spec: {ranges: {x: 0..1}, precision: f16, dims: {n: 1..100000}}
  verdict: proved
inv cumsum:
  inputs: float[b,4] x
  nodes: y=CumSum(x,s0)
  spec: {ranges: {x: 0..1}, require: ["batch_invariant(y,b)"]}
  verdict: refuted
inv softmax0:
  inputs: float[b,4] x
  nodes: y=Softmax<axis=0>(x)
  spec: {ranges: {x: 0..1}, require: ["batch_invariant(y,b)"]}
  verdict: refuted
inv transp:
  inputs: float[b,4] x
  nodes: u=Transpose(x)  v=Softmax<axis=0>(u)  y=Transpose(v)
  spec: {ranges: {x: 0..1}, require: ["batch_invariant(y,b)"]}
  verdict: proved
exact half:
  inputs: float[2,8] x
  nodes: y=Mul(x,two)
  spec: {ranges: {x: -9..9}, require: ["exact(y)"]}
  verdict: proved
exact half2:
  inputs: float[2,8] x
  nodes: y=Mul(x,half)
  spec: {ranges: {x: -9..9}, require: ["exact(y)"]}
  verdict: refuted
err refuted:
  inputs: float[2,8] x
  nodes: a=Add(x,c255)  y=Sub(a,c255)
  spec: {ranges: {x: 0..1}, require: ["error(y)<=1e-6"]}
  verdict: refuted
