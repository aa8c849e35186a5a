/* Runs one table of steps, read from standard input, on pool.ll's threads, and writes the buffers back.
   Each buffer ends at a page that cannot be touched. Exits with 0, or with 1 if the flag was raised. */
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { THREADS = 3, TEAM_WORDS = 32, LANE_WORDS = 48, PAGE = 1 << 16 };
enum { FLUSH_TO_ZERO = 1 << 24, ROUND_UP = 1 << 22 };

extern void *kernels[];
extern void *work(void *lane);

/* As much of a NumPy array and of a Python tuple as the pool reads. */
typedef struct { int64_t header[2]; void *data; } Array;
typedef struct { int64_t header[3]; Array *items[]; } Tuple;
extern int run(Tuple *arrays);

static int64_t team[TEAM_WORDS], lanes[THREADS][LANE_WORDS];

static void *read_bytes(int64_t count) {
  int64_t room = (count / PAGE + 1) * PAGE;
  char *block = mmap(0, room + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(block + room, PAGE, PROT_NONE);
  if (fread(block + room - count, 1, count, stdin) != (size_t)count) exit(2);
  return block + room - count;
}

static Array *array_of(void *data) {
  Array *array = malloc(sizeof *array);
  array->data = data;
  return array;
}

int main(void) {
  int64_t *header = read_bytes(5 * 8);
  int64_t kernel_count = header[0], buffers = header[1], steps = header[2], words = header[3];
  int64_t scratch = header[4], *lengths = read_bytes(8 * buffers), *list = read_bytes(24 * steps);
  int64_t *offsets = read_bytes(8 * words), *slots = read_bytes(8 * words);

  int64_t table[] = {(int64_t)list, steps, (int64_t)offsets, (int64_t)slots, words, THREADS,
                     0 /* the first step */, 1 /* laps of a loop before a pause */};
  Tuple *arrays = malloc(sizeof *arrays + 8 * (2 + buffers + kernel_count));
  arrays->items[0] = array_of(team);
  arrays->items[1] = array_of(table);
  for (int i = 0; i < buffers; i++) arrays->items[2 + i] = array_of(read_bytes(lengths[i]));
  for (int i = 0; i < kernel_count; i++) arrays->items[2 + buffers + i] = array_of(kernels[i]);
  for (int i = 0; i < steps; i++) list[3 * i] = (int64_t)kernels[list[3 * i]];

  void *fields[] = {sched_yield, pthread_mutex_lock, pthread_mutex_unlock, pthread_cond_wait,
                    pthread_cond_signal, lanes, aligned_alloc(128, THREADS * scratch + 128),
                    (void *)scratch, calloc(words + 1, 8), (void *)THREADS};
  for (int i = 0; i < 10; i++) team[i] = (int64_t)fields[i];

  /* Workers inherit this mode, as they would from a library that had set it. */
  __builtin_aarch64_set_fpcr(FLUSH_TO_ZERO | ROUND_UP);
  for (int i = 1; i < THREADS; i++) {
    pthread_t thread;
    lanes[i][2] = (int64_t)team;
    lanes[i][3] = i;
    pthread_mutex_init((pthread_mutex_t *)&lanes[i][16], 0);
    pthread_cond_init((pthread_cond_t *)&lanes[i][32], 0);
    pthread_create(&thread, 0, work, lanes[i]);
  }
  for (int i = 1; i < THREADS; i++)
    while (!__atomic_load_n(&lanes[i][1], __ATOMIC_SEQ_CST)) usleep(1000); /* until it must be woken */

  int flagged = run(arrays);
  if (__builtin_aarch64_get_fpcr() != (FLUSH_TO_ZERO | ROUND_UP)) return 3;
  for (int i = 0; i < buffers; i++) fwrite(arrays->items[2 + i]->data, 1, lengths[i], stdout);
  return flagged != 0;
}
