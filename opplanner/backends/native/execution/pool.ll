; Runs a table of steps on a team of threads. pool.py mirrors these types, and appends the machine's own
; @enter_float_mode, @leave_float_mode and @relax, and where Python keeps a tuple's items and an array's data.
;
; The calling thread leads. It splits a step's tasks among the lanes, one lane a thread. A thread takes tasks
; from the front of its own lane, then from the back of the others, so a worker that is asleep or has no core
; holds nobody up. A step cannot end while a task is held: whoever has taken one may read the team's fields.

%Step = type { ptr, i64, i64 }                  ; kernel, first argument, tasks: count low, first high
%Table = type {
  ptr, i64, ptr, ptr, i64, i64,                 ; steps, their count, offsets, slots, their count, threads
  i64, i64                                      ; the step to start at, and the jumps back before a pause
}
%Lane = type {
  i64,                                          ; tasks: next in the low half, end in the high half
  i64,                                          ; asleep
  ptr, i64,                                     ; team, index
  [12 x i64], [16 x i64], [16 x i64]            ; padding, mutex, condition
}
%Team = type {
  ptr, ptr, ptr, ptr, ptr,                      ; sched_yield, lock, unlock, wait, signal
  ptr, ptr, i64, ptr,                           ; lanes, scratch, scratch bytes a lane, arguments
  [7 x i64],                                    ; threads, padding
  ptr, ptr, i64, i64, i64,                      ; of this step: kernel, arguments, lanes, tasks done, flag
  [11 x i64]
}

define internal ptr @lane(ptr %team, i64 %index) {
  %at = getelementptr %Team, ptr %team, i32 0, i32 5
  %lanes = load ptr, ptr %at
  %lane = getelementptr %Lane, ptr %lanes, i64 %index
  ret ptr %lane
}

define internal i1 @holds_tasks(i64 %tasks) {
  %next = and i64 %tasks, 4294967295
  %end = lshr i64 %tasks, 32
  %any = icmp ult i64 %next, %end
  ret i1 %any
}

define internal void @call_libc(ptr %team, i64 %function, ptr %argument) {
  %at = getelementptr ptr, ptr %team, i64 %function
  %callee = load ptr, ptr %at
  call i32 %callee(ptr %argument)
  ret void
}

; Waits a moment. After the first microseconds it offers the core to whoever needs it.
define internal void @idle(ptr %team, i64 %spins) {
  %fresh = icmp ult i64 %spins, 512
  br i1 %fresh, label %relax, label %yield
relax:
  call void @relax()
  ret void
yield:
  %sched_yield = load ptr, ptr %team
  call i32 %sched_yield()
  ret void
}

; Runs tasks of `lane` on thread `self` until none is left, and returns how many.
define internal i64 @drain(ptr %team, ptr %lane, i64 %self, i1 %from_front) {
entry:
  %scratch.at = getelementptr %Team, ptr %team, i32 0, i32 6
  %stride.at = getelementptr %Team, ptr %team, i32 0, i32 7
  %kernel.at = getelementptr %Team, ptr %team, i32 0, i32 10
  %arguments.at = getelementptr %Team, ptr %team, i32 0, i32 11
  %flag.at = getelementptr %Team, ptr %team, i32 0, i32 14
  %change = select i1 %from_front, i64 1, i64 -4294967296
  br label %look
look:
  %count = phi i64 [0, %entry], [%count, %take], [%more, %run], [%more, %raise]
  %tasks = load atomic i64, ptr %lane acquire, align 8
  %any = call i1 @holds_tasks(i64 %tasks)
  br i1 %any, label %take, label %done
take:
  %rest = add i64 %tasks, %change
  %swap = cmpxchg ptr %lane, i64 %tasks, i64 %rest acq_rel acquire
  %taken = extractvalue { i64, i1 } %swap, 1
  br i1 %taken, label %run, label %look
run:
  %first = and i64 %tasks, 4294967295
  %last = lshr i64 %rest, 32
  %task = select i1 %from_front, i64 %first, i64 %last
  %kernel = load ptr, ptr %kernel.at
  %arguments = load ptr, ptr %arguments.at
  %block = load ptr, ptr %scratch.at
  %stride = load i64, ptr %stride.at
  %offset = mul i64 %stride, %self
  %scratch = getelementptr i8, ptr %block, i64 %offset
  %result = call i32 %kernel(ptr %arguments, i64 %task, ptr %scratch)
  %more = add i64 %count, 1
  %flagged = icmp ne i32 %result, 0
  br i1 %flagged, label %raise, label %look
raise:
  store atomic i64 1, ptr %flag.at monotonic, align 8
  br label %look
done:
  ret i64 %count
}

; Takes what the other lanes have left, then reports these tasks and the `own` ones as done.
define internal void @finish(ptr %team, i64 %self, i64 %own) {
entry:
  %lanes.at = getelementptr %Team, ptr %team, i32 0, i32 12
  %done.at = getelementptr %Team, ptr %team, i32 0, i32 13
  %lanes = load i64, ptr %lanes.at
  br label %steal
steal:
  %distance = phi i64 [1, %entry], [%further, %steal]
  %count = phi i64 [%own, %entry], [%total, %steal]
  %around = add i64 %self, %distance
  %index = urem i64 %around, %lanes
  %lane = call ptr @lane(ptr %team, i64 %index)
  %stolen = call i64 @drain(ptr %team, ptr %lane, i64 %self, i1 false)
  %total = add i64 %count, %stolen
  %further = add i64 %distance, 1
  %again = icmp ult i64 %further, %lanes
  br i1 %again, label %steal, label %report
report:
  atomicrmw add ptr %done.at, i64 %total release
  ret void
}

; The whole life of a worker thread.
define ptr @work(ptr %lane) {
entry:
  %asleep = getelementptr %Lane, ptr %lane, i32 0, i32 1
  %team.at = getelementptr %Lane, ptr %lane, i32 0, i32 2
  %self.at = getelementptr %Lane, ptr %lane, i32 0, i32 3
  %mutex = getelementptr %Lane, ptr %lane, i32 0, i32 5
  %condition = getelementptr %Lane, ptr %lane, i32 0, i32 6
  %team = load ptr, ptr %team.at
  %self = load i64, ptr %self.at
  call i64 @enter_float_mode()
  br label %look
look:
  %spins = phi i64 [0, %entry], [0, %help], [%longer, %spin], [0, %awake]
  %own = call i64 @drain(ptr %team, ptr %lane, i64 %self, i1 true)
  %worked = icmp ne i64 %own, 0
  br i1 %worked, label %help, label %spin
help:
  call void @finish(ptr %team, i64 %self, i64 %own)
  br label %look
spin:
  call void @idle(ptr %team, i64 %spins)
  %longer = add i64 %spins, 1
  %patient = icmp ult i64 %spins, 2048
  br i1 %patient, label %look, label %doze
doze:
  call void @call_libc(ptr %team, i64 1, ptr %mutex)
  store atomic i64 1, ptr %asleep seq_cst, align 8
  %tasks = load atomic i64, ptr %lane seq_cst, align 8
  %any = call i1 @holds_tasks(i64 %tasks)
  br i1 %any, label %awake, label %sleep
sleep:
  %wait.at = getelementptr %Team, ptr %team, i32 0, i32 3
  %wait = load ptr, ptr %wait.at
  call i32 %wait(ptr %condition, ptr %mutex)
  br label %awake
awake:
  store atomic i64 0, ptr %asleep seq_cst, align 8
  call void @call_libc(ptr %team, i64 2, ptr %mutex)
  br label %look
}

; Runs one step on `lanes` threads, and returns when all of its tasks are done.
define internal void @share(ptr %team, ptr %kernel, ptr %arguments, i64 %from, i64 %tasks, i64 %lanes) {
entry:
  %kernel.at = getelementptr %Team, ptr %team, i32 0, i32 10
  %arguments.at = getelementptr %Team, ptr %team, i32 0, i32 11
  %lanes.at = getelementptr %Team, ptr %team, i32 0, i32 12
  %done.at = getelementptr %Team, ptr %team, i32 0, i32 13
  store ptr %kernel, ptr %kernel.at
  store ptr %arguments, ptr %arguments.at
  store i64 %lanes, ptr %lanes.at
  store atomic i64 0, ptr %done.at monotonic, align 8
  br label %deal
deal:
  %index = phi i64 [0, %entry], [%following, %dealt]
  %start = phi i64 [%from, %entry], [%end, %dealt]
  %following = add i64 %index, 1
  %scaled = mul i64 %tasks, %following
  %given = udiv i64 %scaled, %lanes
  %end = add i64 %from, %given
  %high = shl i64 %end, 32
  %range = or i64 %high, %start
  %lane = call ptr @lane(ptr %team, i64 %index)
  store atomic i64 %range, ptr %lane seq_cst, align 8
  %asleep.at = getelementptr %Lane, ptr %lane, i32 0, i32 1
  %asleep = load atomic i64, ptr %asleep.at seq_cst, align 8
  %sleeps = icmp ne i64 %asleep, 0
  br i1 %sleeps, label %wake, label %dealt
wake:
  %mutex = getelementptr %Lane, ptr %lane, i32 0, i32 5
  %condition = getelementptr %Lane, ptr %lane, i32 0, i32 6
  call void @call_libc(ptr %team, i64 1, ptr %mutex)
  store atomic i64 0, ptr %asleep.at seq_cst, align 8
  call void @call_libc(ptr %team, i64 2, ptr %mutex)
  call void @call_libc(ptr %team, i64 4, ptr %condition)
  br label %dealt
dealt:
  %again = icmp ult i64 %following, %lanes
  br i1 %again, label %deal, label %join
join:
  %mine = call ptr @lane(ptr %team, i64 0)
  %own = call i64 @drain(ptr %team, ptr %mine, i64 0, i1 true)
  call void @finish(ptr %team, i64 0, i64 %own)
  br label %wait
wait:
  %spins = phi i64 [0, %join], [%longer, %spin]
  %done = load atomic i64, ptr %done.at acquire, align 8
  %all = icmp eq i64 %done, %tasks
  br i1 %all, label %leave, label %spin
spin:
  call void @idle(ptr %team, i64 %spins)
  %longer = add i64 %spins, 1
  br label %wait
leave:
  ret void
}

define internal i32 @run_alone(ptr %kernel, ptr %arguments, i64 %from, i64 %tasks, ptr %scratch) {
entry:
  %end = add i64 %from, %tasks
  br label %next
next:
  %task = phi i64 [%from, %entry], [%following, %run]
  %flag = phi i32 [0, %entry], [%raised, %run]
  %more = icmp ult i64 %task, %end
  br i1 %more, label %run, label %done
run:
  %result = call i32 %kernel(ptr %arguments, i64 %task, ptr %scratch)
  %raised = or i32 %flag, %result
  %following = add i64 %task, 1
  br label %next
done:
  ret i32 %flag
}

; The data of the NumPy array at `index` in a Python tuple. Python itself takes ten times as long to say.
define internal ptr @data(ptr %arrays, i64 %index) {
  %to.items = load i64, ptr @tuple_header
  %to.data = load i64, ptr @object_header
  %items = getelementptr i8, ptr %arrays, i64 %to.items
  %array.at = getelementptr ptr, ptr %items, i64 %index
  %array = load ptr, ptr %array.at
  %data.at = getelementptr i8, ptr %array, i64 %to.data
  %data = load ptr, ptr %data.at
  ret ptr %data
}

; arguments[i] = offsets[i], plus the address of arrays[slots[i]] unless the slot is 0
define internal void @relocate(ptr %table, ptr %arrays, ptr %arguments) {
entry:
  %fields = load %Table, ptr %table
  %offsets = extractvalue %Table %fields, 2
  %slots = extractvalue %Table %fields, 3
  %count = extractvalue %Table %fields, 4
  br label %next
next:
  %index = phi i64 [0, %entry], [%following, %patch]
  %more = icmp ult i64 %index, %count
  br i1 %more, label %patch, label %done
patch:
  %offset.at = getelementptr i64, ptr %offsets, i64 %index
  %slot.at = getelementptr i64, ptr %slots, i64 %index
  %argument.at = getelementptr i64, ptr %arguments, i64 %index
  %offset = load i64, ptr %offset.at
  %slot = load i64, ptr %slot.at
  %data = call ptr @data(ptr %arrays, i64 %slot)
  %address = ptrtoint ptr %data to i64
  %plain = icmp eq i64 %slot, 0
  %base = select i1 %plain, i64 0, i64 %address
  %argument = add i64 %base, %offset
  store i64 %argument, ptr %argument.at
  %following = add i64 %index, 1
  br label %next
done:
  ret void
}

; Takes a tuple of arrays: the team, the table and the buffers. The lowest bit of the result says whether any
; task raised the flag. After a pause, the others hold the number of the next step, counted from 1.
define i32 @run(ptr %arrays) {
entry:
  %team = call ptr @data(ptr %arrays, i64 0)
  %table = call ptr @data(ptr %arrays, i64 1)
  %mode = call i64 @enter_float_mode()
  %scratch.at = getelementptr %Team, ptr %team, i32 0, i32 6
  %all.at = getelementptr %Team, ptr %team, i32 0, i32 8
  %flag.at = getelementptr %Team, ptr %team, i32 0, i32 14
  %scratch = load ptr, ptr %scratch.at
  %all = load ptr, ptr %all.at
  store atomic i64 0, ptr %flag.at monotonic, align 8
  call void @relocate(ptr %table, ptr %arrays, ptr %all)
  %fields = load %Table, ptr %table
  %steps = extractvalue %Table %fields, 0
  %count = extractvalue %Table %fields, 1
  %wanted = extractvalue %Table %fields, 5
  %resumed = extractvalue %Table %fields, 6
  %allowed = extractvalue %Table %fields, 7
  %present.at = getelementptr %Team, ptr %team, i32 0, i32 9
  %present = load i64, ptr %present.at
  %threads = call i64 @llvm.umin.i64(i64 %present, i64 %wanted)
  br label %next
next:
  %index = phi i64 [%resumed, %entry], [%target, %alone], [%target, %back], [%following, %together]
  %flag = phi i32 [0, %entry], [%raised, %alone], [%raised, %back], [%flag, %together]
  %laps = phi i64 [%allowed, %entry], [%laps, %alone], [%left, %back], [%laps, %together]
  %more = icmp ult i64 %index, %count
  br i1 %more, label %start, label %done
start:
  %following = add i64 %index, 1
  %step.at = getelementptr %Step, ptr %steps, i64 %index
  %step = load %Step, ptr %step.at
  %kernel = extractvalue %Step %step, 0
  %first = extractvalue %Step %step, 1
  %range = extractvalue %Step %step, 2
  %tasks = and i64 %range, 4294967295
  %from = lshr i64 %range, 32
  %arguments = getelementptr i64, ptr %all, i64 %first
  %lanes = call i64 @llvm.umin.i64(i64 %tasks, i64 %threads)
  %shared = icmp ugt i64 %lanes, 1
  br i1 %shared, label %together, label %alone
alone:
  %result = call i32 @run_alone(ptr %kernel, ptr %arguments, i64 %from, i64 %tasks, ptr %scratch)
  %own = and i32 %result, 1
  %raised = or i32 %flag, %own
  %skipped = ashr i32 %result, 1
  %distance = sext i32 %skipped to i64
  %target = add i64 %following, %distance
  %backwards = icmp slt i32 %skipped, 0
  br i1 %backwards, label %lap, label %next
lap:                                            ; a flagged run computes nonsense, and might never end
  %elsewhere = load atomic i64, ptr %flag.at monotonic, align 8
  %here = zext i32 %raised to i64
  %anywhere = or i64 %elsewhere, %here
  %flagged = icmp ne i64 %anywhere, 0
  br i1 %flagged, label %done, label %back
back:
  %left = sub i64 %laps, 1
  %pauses = icmp eq i64 %left, 0
  br i1 %pauses, label %pause, label %next
pause:
  %from.one = add i64 %target, 1
  %shifted = shl i64 %from.one, 1
  %place = trunc i64 %shifted to i32
  br label %done
together:
  call void @share(ptr %team, ptr %kernel, ptr %arguments, i64 %from, i64 %tasks, i64 %lanes)
  br label %next
done:
  %state = phi i32 [%flag, %next], [%raised, %lap], [%place, %pause]
  call void @leave_float_mode(i64 %mode)
  %theirs = load atomic i64, ptr %flag.at monotonic, align 8
  %narrow = trunc i64 %theirs to i32
  %either = or i32 %state, %narrow
  ret i32 %either
}
