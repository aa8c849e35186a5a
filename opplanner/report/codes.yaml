# The first sentence of each meaning stands alone as its summary. After a change, make docs/codes.md again.

Hazards:
  division-by-zero:
    meaning: >-
      A divisor can be zero. This also covers a remainder by zero and zero to a negative power. With floats it
      counts when the result reaches an output, an index or a size, so a division that `where` selects away is
      fine. With integers it stops the run where it happens, even with `--unchecked`.
    fix: >-
      Put a floor under the divisor that survives its dtype (1e-12 is zero in f16), or state what keeps it from
      zero, as in `--assume 'sum(mask, axis=1) >= 1'`.
  invalid-domain:
    meaning: >-
      A function can get an operand that it is not defined for. Examples are the logarithm of zero or less, the
      square root of a negative number, the sine of infinity, and a negative number to a fractional power.
      Rounding is a common cause: a softmax underflows to zero, and mean(x²) − mean(x)² can come out negative.
    fix: Use a form that stays in the domain, such as `log_softmax` or a two-pass variance, or clip the operand.
  invalid-operation:
    meaning: >-
      Infinite operands can make a NaN. The cases are inf − inf, 0 · inf and inf / inf. An infinite constant is
      no hazard in itself; a softmax over a row that is masked to −inf throughout is.
    fix: Mask with a large finite number, assume that each row keeps an element, or select the NaN away.
  nan-constant:
    meaning: >-
      A constant, such as a weight, holds NaN, and the node that reads it can let that through to an output.
      A NaN that is always sliced off or selected away is no finding.
    fix: Repair the constant, or select its NaN away with `where(is_nan(w), 0, w)`.
  float-overflow:
    meaning: >-
      Finite operands can give infinity. It counts even where the output stays finite: in f16, a spelled-out
      layer norm of [300, −300] overflows in the square and returns zeros. An input with no declared range may
      be any finite value, so most arithmetic on it can overflow.
    fix: Declare the inputs with `--range`, scale or clip the operand, or leave the node in f32 with `--keep-f32`.
  integer-overflow:
    meaning: >-
      An integer result can leave its dtype. For a sum or a matrix product only the exact result has to fit,
      not each partial sum. With `--unchecked` it wraps.
    fix: Narrow the inputs' ranges or sizes, cast to a wider dtype, or `rescale` to a smaller scale first.
  cast-out-of-range:
    meaning: >-
      A cast to an integer can get a value that the dtype does not hold. NaN and the infinities are such
      values. With `--unchecked` a float saturates and NaN gives 0.
    fix: Clip the value before the cast, narrow the inputs' ranges, or cast to a wider dtype.
  index-out-of-range:
    meaning: >-
      An index can lie outside its axis. As in ONNX, a negative index counts from the end. A run tests indices
      even where they are proved, and even with `--unchecked`.
    fix: Declare the indices, as in `--range input_ids=0..30521`, or the size that they grow with, with `--dim`.

Requirements of operators:
  shape-mismatch:
    meaning: >-
      Sizes that must agree do not. It is an error where no sizes would do or an input has another shape than
      declared, and an obligation where it depends on a named size, as with a position table of 512 rows.
    fix: Reshape an operand, give sizes that are always equal one name, or narrow a size with `--dim`.
  length-mismatch:
    meaning: A mask does not have one element for each token.
    fix: Give the mask the shape [batch, sequence], or flat [batch·sequence].
  zero-dimension:
    meaning: An axis that must hold an element has size 0. A named size starts from 1 unless `--dim` allows 0.
    fix: Pass a tensor that is not empty, and declare the size from 1.
  empty-reduction:
    meaning: A reduction that has no value for no elements, such as a mean, can get none.
    fix: Pass a tensor that is not empty along the reduced axes, and declare their sizes from 1.
  too-few-elements:
    meaning: A variance with Bessel's correction can get a single element. It would divide by n − 1 = 0.
    fix: Declare the size from 2, or take the population variance with `bessel=False`.
  non-binary-mask:
    meaning: A mask can hold something other than 0 and 1.
    fix: Declare an integer mask with `--range mask=0..1`. For a float mask, also assume `is_whole(mask)`.
  all-padding-row:
    meaning: A row of a mask can be all zeros. Its mean would be over no tokens.
    fix: Drop such rows before the graph, and add `--assume 'sum(mask, axis=1) >= 1'`.
  requirement:
    meaning: A condition in an operator's contract may not hold. This is the code of one that names no other.
    fix: Read the contract with `opplanner ops NAME`, then change the operator's inputs or assume the condition.
  outside-contract:
    meaning: The runtime's contract says nothing of a function or a fused operator, so its result is unknown.
    fix: Give it a tolerance in a contract file that extends `portable`, and test that with `opplanner conform`.
  run-time-shape:
    meaning: >-
      A shape or an axis depends on the values of an input. `check` leaves that node and its readers unknown.
      A run plans and guards them once it has the values.
    fix: Give sizes and axes as constants, or compute them from shapes.

Claims:
  value-claim:
    meaning: >-
      A required condition on values, such as `0 <= y <= 1`, may not hold. It is about machine numbers: a
      softmax is positive in real arithmetic and can be 0 in f32. Where it is not proved, a run tests it.
    fix: Narrow the inputs' ranges, clip the value, or weaken the claim by the rounding that the report shows.
  not-proved:
    meaning: The file that `convert` would write has an obligation that is neither proved nor waived.
    fix: Declare the domain, or mend what `check` finds under the same runtime.
  error-bound:
    meaning: >-
      A required `error(y) <= e` may not hold. The error is absolute, against the same graph in real arithmetic.
      The obligation lies at the node that adds most. No guard can test it, so `plan` and `run` refuse.
    fix: Narrow the inputs' ranges, give that node more precision, or require the bound that is proved.
  not-exact:
    meaning: >-
      A required `exact(y)` may not hold, because something on the way rounds or approximates. The obligation
      lies at the first such node. No guard can test it, so `plan` and `run` refuse.
    fix: Require `error(y) <= e` instead, or compute in scaled i64 with operators that are exact.
  not-deterministic:
    meaning: >-
      This is the kind of a required `deterministic(y)`. It says that the bits do not change with the backend,
      the threads or the CPU. It holds for every graph, since each primitive has one result in a fixed order.
    fix: None is needed. For independence from the other rows of a batch, require `batch_invariant(y, batch)`.
  batch-dependence:
    meaning: >-
      A row's result may depend on the other rows of its batch. This loses a required `batch_invariant(y, batch)`
      and makes `run --split` refuse. The obligation lies at the node that mixes rows; dynamic quantisation, with
      one scale for the whole batch, is a common one.
    fix: Make that node work on each row by itself, or run one row at a time.
  not-ignored:
    meaning: >-
      A required `ignores(y, x, condition)` is lost: y may change with elements of x where the condition holds,
      such as padding. The obligation lies at the node that lets them in. A witness is an input, and its message
      names the one element to change.
    fix: Apply the mask at that node, or assume that each row keeps a position, as in `sum(mask, axis=1) >= 1`.
  not-causal:
    meaning: >-
      A required `causal(y, x, axis)` is lost: y at some position may change with x at a later one. A mask that is
      off by one does this, and so does a row of attention whose keys are all masked.
    fix: Mend the mask at that node, or assume that the first position is never padding, as in `mask[:, 0] == 1`.

Errors in a run:
  outside-domain:
    meaning: >-
      An input lies outside the declared domain, so the proofs say nothing about it. It may break a range, a size
      or an assumption, or be NaN or infinite. Where an operator's own code also applies, that is given instead.
    fix: Mend the input, or widen the domain and check again. `--unchecked` runs without guards.
  missing-input:
    meaning: An input of the graph was not given.
    fix: Pass every input under the name that the graph gives it.
  unknown-input:
    meaning: >-
      An array was given under a name that is no input. A constant cannot be overridden, even where an ONNX file
      lists it among the inputs: the proofs rest on its value.
    fix: Correct the name, or leave the array out.
  shape-overflow:
    meaning: A tensor would have 2⁴⁸ elements or more. Proofs cover the sizes below that.
    fix: Use smaller sizes.
  out-of-memory:
    meaning: The work needs more memory than there is.
    fix: Use smaller inputs, or `run --split batch`. `opplanner plan` shows the peak for given sizes.
  unsupported-cpu:
    meaning: The native backend cannot run code for that CPU here. The name is unknown, or this machine lacks a feature.
    fix: Name an older CPU, such as x86-64-v2, leave `--cpu` out, or use `--backend reference`.
  cluster-failed:
    meaning: The Dask cluster could not be reached, or could not finish a chunk.
    fix: Check the address, and that the workers are alive and have the same release of opplanner.

Errors in a graph:
  bad-graph:
    meaning: A graph is malformed. A key may be unknown or missing, a value of the wrong form, or no output named.
    fix: Mend the line that the message names. `opplanner schema graph` gives the format.
  cycle:
    meaning: Nodes read one another in a circle. The message gives the path.
    fix: Make one of them read another value.
  dangling-value:
    meaning: A node or an output reads a value that nothing in this graph gives.
    fix: Correct the name, or add the input, constant or node.
  duplicate-name:
    meaning: Two values, nodes or outputs have the same name.
    fix: Rename one of them.
  type-mismatch:
    meaning: An operand or an input has a dtype that is not taken there. An input converts only where nothing is lost.
    fix: Add a `cast`, or pass the input in its declared dtype. `opplanner ops NAME` lists an operator's dtypes.
  scale-mismatch:
    meaning: >-
      Fixed-point values of different scales meet, or a scale is given where none is taken. Only i64 carries a
      scale: real value = stored value / scale.
    fix: Bring the operands to one scale with `rescale`.
  axis-out-of-range:
    meaning: An axis does not exist or is named twice. A tensor of rank r has the axes −r to r − 1.
    fix: Name each axis once, within that range.
  bad-attribute:
    meaning: An attribute is unknown, missing, or has a value that the operator does not take.
    fix: Compare it with the signature in `opplanner ops NAME`.
  bad-inputs:
    meaning: A node has inputs or outputs that do not fit its operator's signature.
    fix: Compare it with the signature in `opplanner ops NAME`.
  unsupported-operator:
    meaning: No operator has this name, or this use of it is not supported.
    fix: Pick one from `opplanner ops`, or declare your own and pass its file with `--operators`.
  unsupported-dtype:
    meaning: A dtype is not supported. There are bool, i8 to i64, u8 to u64, f16, bf16, f32 and f64.
    fix: Convert the tensor to one of these.
  bad-operator:
    meaning: An operator of your own is declared wrongly, or its file does not run.
    fix: Mend the declaration as the message says, then try it with `opplanner conform --operators FILE.py`.
  bad-contract:
    meaning: An operator's contract is missing or malformed.
    fix: Mend the line that the message names. `opplanner schema contract` gives the format.

Errors in flags and files:
  bad-usage:
    meaning: A flag or an argument has a value that is not taken, or lacks another that it goes with.
    fix: See `opplanner COMMAND --help`.
  bad-spec:
    meaning: A domain, claim or waiver is malformed. It may come from a flag, a spec file or a keyword argument.
    fix: Write a range as LO..HI with the low end first, and give each waiver a reason. See `opplanner schema spec`.
  bad-vnnlib:
    meaning: A VNN-LIB file is malformed, uses more of SMT-LIB than is supported, or does not fit the model.
    fix: Declare X_i and Y_j for the flattened inputs and outputs, and assert only and, or and not of linear comparisons.
  bad-baseline:
    meaning: The file given as a baseline is no JSON report.
    fix: Write one with `opplanner check GRAPH --format json --output FILE`.
  bad-expression:
    meaning: An assumption or a claim cannot be read, or does not make a condition.
    fix: Write it like `sum(mask, axis=1) >= 1`, with backticks around a name that is no identifier.
  unknown-name:
    meaning: A flag or a spec names an input, size, value or node that does not exist.
    fix: Use the name as the graph spells it. The message offers the closest.
  unreadable-file:
    meaning: A file cannot be read. It may be the side file that holds an ONNX model's weights.
    fix: Check the path and its permissions.
  unwritable-file:
    meaning: A file cannot be written. Nothing is left half-written.
    fix: Check that the folder exists, that you may write to it, and that the disk has room.
  unsupported-file:
    meaning: A file is of a kind that is not taken there. The end of its name tells the kind.
    fix: Use .onnx, .yaml, .json or .opplan for a graph, and .npz, .npy or .safetensors for tensors.
  bad-onnx:
    meaning: A file is no ONNX model, is cut short, or breaks the ONNX format.
    fix: Download or export it again. A Git LFS pointer in place of the model is a common cause.
  unsupported-opset:
    meaning: A model's ONNX opset is not supported.
    fix: Export it for an opset in the range that the message gives.
  unwritable:
    meaning: A node, an output or a part of the spec has no form in ONNX.
    fix: Compute it from other operators, or write a YAML or plan file.
  bad-tensor-file:
    meaning: A tensor file is damaged, or lacks the tensor that is asked for. Pickled objects are never loaded.
    fix: Write it again, with `numpy.savez` and one keyword for each input.
  unsafe-path:
    meaning: A model names a side file outside its own folder. It is not read.
    fix: Copy the file beside the model, and name it by a relative path.
  cut-file:
    meaning: A saved plan is shorter than its header says.
    fix: Copy it again, or plan the graph again.
  altered-file:
    meaning: A saved plan, a constant or the weights of exported C do not match their digest.
    fix: Restore the file, or save it again from its source.
  file-too-new:
    meaning: A file has a format version that only a later release reads.
    fix: Update opplanner.
  other-arithmetic:
    meaning: >-
      A saved plan, a cluster's worker or a build of exported C has another arithmetic. It would give other bits.
    fix: >-
      Use one release everywhere, or plan the graph again. Compile and link exported C without fast-math, and
      leave the rounding direction and flush-to-zero as they start.
  limit-exceeded:
    meaning: A stated limit is passed, such as that on a file's size, the nodes, the rank or the nesting.
    fix: Split the graph, the file or the expression. The message gives the limit.

Other errors:
  missing-dependency:
    meaning: A feature needs an optional package that is not installed.
    fix: Install the extra that the message names, as in `pip install 'opplanner[dask]'`.
  system-error:
    meaning: The operating system refused something, such as a write to standard output on a full disk.
    fix: Remove the cause that the message gives.
  internal-error:
    meaning: opplanner has a defect. It says nothing about the graph.
    fix: Report it, with the graph and the flags. The same call from Python gives a traceback.
