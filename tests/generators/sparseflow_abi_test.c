/* Calls the frozen symbols from C. Every buffer ends against a page that cannot be
 * touched, and so is aligned only to its element. The values are small integers, for which every
 * type and every order of summation gives the same result. */
#define _DEFAULT_SOURCE
#include <math.h>
#include <sparseflow.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define CHECK(condition) check(condition, #condition, __LINE__)

enum { PAGE = 4096 };
typedef enum { F32, F16, BF16 } Type;

static int passed, failed;
static char context[128];

static void check(int holds, const char* text, int line) {
  ++*(holds ? &passed : &failed);
  if (!holds && failed <= 20) printf("line %d: %s (%s)\n", line, text, context);
}

static int draw(int count) {
  static uint64_t state = 1;
  state = state * 6364136223846793005U + 1442695040888963407U;
  return (int)((state >> 33U) % (uint64_t)count);
}

static size_t size_of(Type type) { return type == F32 ? 4 : 2; }
static size_t whole_pages(size_t bytes) { return (bytes + PAGE - 1) / PAGE * PAGE; }

/* Filled with NaN. */
static void* allocate(size_t bytes) {
  char* start =
      mmap(NULL, whole_pages(bytes) + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(start, whole_pages(bytes), PROT_READ | PROT_WRITE);
  return memset(start + whole_pages(bytes) - bytes, 0xff, bytes);
}

static void release(void* data, size_t bytes) {
  munmap((char*)data + bytes - whole_pages(bytes), whole_pages(bytes) + PAGE);
}

/* The bits of a whole number, rounded to even. */
static uint32_t encode(Type type, float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  if (type == F32 || value == 0) return bits;
  if (type == BF16) return (bits + 0x7fff + ((bits >> 16U) & 1U)) >> 16U;
  const uint32_t magnitude = (bits & 0x7fffffffU) - (112U << 23U);
  return ((bits >> 16U) & 0x8000U) | ((magnitude + 0xfff + ((magnitude >> 13U) & 1U)) >> 13U);
}

static void put(Type type, void* data, size_t i, float value) {
  const uint32_t bits = encode(type, value);
  memcpy((char*)data + i * size_of(type), &bits, size_of(type));
}

static int holds(Type type, const void* data, size_t i, float value) {
  const uint32_t bits = encode(type, value);
  return memcmp((const char*)data + i * size_of(type), &bits, size_of(type)) == 0;
}

static int is_active(const int32_t* mask, int row) {
  return (int)(((uint32_t)mask[row / 32] >> (row % 32)) & 1U);
}

typedef struct {
  int n, m;
  void (*f32)(const float*, const float*, float*, const int32_t*, int32_t, int32_t, int32_t);
  void (*half[2])(const uint16_t*, const uint16_t*, uint16_t*, const int32_t*, int32_t, int32_t,
                  int32_t);
} Pattern;

#define PATTERN(n, m)                                                               \
  {                                                                                 \
    n, m, sparseflow_gpu_matmul_##n##_##m##_f32, {                                  \
      sparseflow_gpu_matmul_##n##_##m##_f16, sparseflow_gpu_matmul_##n##_##m##_bf16 \
    }                                                                               \
  }
static const Pattern patterns[] = {PATTERN(1, 4), PATTERN(2, 4),  PATTERN(2, 8),
                                   PATTERN(4, 8), PATTERN(4, 16), PATTERN(8, 32)};

static void multiply(const Pattern* pattern, Type type, const void* a, const void* b, void* c,
                     const int32_t* mask, int M, int N, int K) {
  (type == F32 ? pattern->f32(a, b, c, mask, M, N, K)
               : pattern->half[type - 1](a, b, c, mask, M, N, K));
}

/* The last row of every block is active, which sets bit 31. Spare bits are all set. */
static void draw_mask(const Pattern* pattern, int32_t* mask, int M) {
  uint32_t* words = (uint32_t*)mask;
  for (int w = 0; w < (M + 31) / 32; ++w) {
    words[w] = 0;
    for (int first = 0; first < 32; first += pattern->m) {
      const int shift = draw(pattern->m - pattern->n + 1);
      words[w] |= (((1U << (pattern->n - 1)) - 1) << shift | 1U << (pattern->m - 1)) << first;
    }
  }
  if (M % 32 != 0) words[M / 32] |= ~0U << (M % 32);
}

static float a_at(int i, int k) { return (float)((i * 7 + k * 3) % 5 - 2); }
static float b_at(int k, int j) { return (float)((k * 5 + j * 11 + j / 16) % 7 - 3); }

/* A mask that need follow no pattern: after so many empty words, each is `word`. */
typedef struct {
  int empty_words;
  uint32_t word;
} Lawless;

/* Without `lawless`, the mask is drawn from the pattern. */
static void test_product(const Pattern* pattern, Type type, int M, int N, int K,
                         const Lawless* lawless) {
  snprintf(context, sizeof context, "%d:%d, type %d, M %d, N %d, K %d", pattern->n, pattern->m,
           type, M, N, K);
  const size_t bytes[] = {size_of(type) * M * K, size_of(type) * K * N, size_of(type) * M * N,
                          (size_t)(M + 31) / 32 * 4};
  void* a = allocate(bytes[0]);
  void* b = allocate(bytes[1]);
  void* c = allocate(bytes[2]);
  int32_t* mask = allocate(bytes[3]);
  draw_mask(pattern, mask, M);
  if (lawless == NULL)
    CHECK(sparseflow_check_mask(mask, M, pattern->n, pattern->m) == SPARSEFLOW_OK);
  for (int w = 0; lawless != NULL && w < (M + 31) / 32; ++w)
    mask[w] = w < lawless->empty_words ? 0 : (int32_t)lawless->word;
  for (int i = 0; i < M * K; ++i) {
    if (is_active(mask, i / K)) put(type, a, i, a_at(i / K, i % K));
  }
  for (int i = 0; i < K * N; ++i) put(type, b, i, b_at(i / N, i % N));

  multiply(pattern, type, a, b, c, mask, M, N, K);
  int wrong = 0;
  for (int i = 0; i < M * N; ++i) {
    float sum = 0;
    for (int k = 0; k < K && is_active(mask, i / N); ++k) sum += a_at(i / N, k) * b_at(k, i % N);
    wrong += !holds(type, c, i, sum);
  }
  CHECK(wrong == 0);
  void* buffers[] = {a, b, c, mask};
  for (int i = 0; i < COUNT(buffers); ++i) release(buffers[i], bytes[i]);
}

static void test_products(Type type) {
  static const int rows[] = {0, 1, 3, 11, 12, 13, 31, 32, 33, 383, 384, 385};
  static const int columns[] = {0, 1, 15, 16, 17, 63, 64, 65};
  static const int depths[] = {0, 1, 2, 15, 16, 17};
  static const Lawless lawless[] = {{0, 0}, {0, ~0U}, {0, 1U << 31U}, {0, 0x0000ff01}, {6, ~0U}};
  for (int p = 0; p < COUNT(patterns); ++p) {
    for (int i = 0; i < COUNT(rows) * COUNT(columns); ++i) {
      test_product(&patterns[p], type, rows[i / COUNT(columns)], columns[i % COUNT(columns)],
                   depths[(i + p) % COUNT(depths)], NULL);
    }
    for (int i = 0; i < COUNT(lawless); ++i) {
      test_product(&patterns[p], type, 401, 33, 5, &lawless[i]);
    }
  }
  test_product(&patterns[1], type, 3500, 70, 40, NULL);
  test_product(&patterns[1], type, 100, 700, 300, NULL);
  /* So large a C has its zeros streamed, but for a block of rows of which none is active. */
  test_product(&patterns[0], type, 140001, 31, 32, NULL);
  test_product(&patterns[0], type, 401, 10463, 32, &lawless[2]);
  /* So few rows meet a B that is streamed. */
  test_product(&patterns[1], type, 27, 1030, 513, NULL);
  for (int i = 0; i < COUNT(lawless); ++i) {
    test_product(&patterns[1], type, i == 1 ? 64 : 33, 257, 2050, &lawless[i]);
  }
}

/* A row is a page here, and the inactive ones cannot be read at all. */
static void test_inactive_rows_are_not_read(Type type) {
  const int K = (int)(PAGE / size_of(type));
  const int32_t mask = 0x06;
  char* a = allocate((size_t)4 * PAGE);
  void* b = memset(allocate(PAGE), 0, PAGE);
  void* c = allocate(4 * size_of(type));
  memset(a, 0, (size_t)4 * PAGE);
  mprotect(a, PAGE, PROT_NONE);
  mprotect(a + (size_t)3 * PAGE, PAGE, PROT_NONE);
  multiply(&patterns[1], type, a, b, c, &mask, 4, 1, K);
  for (int i = 0; i < 4; ++i) CHECK(holds(type, c, i, 0));
}

static void test_ones_sum_exactly(Type type) {
  const int32_t mask = 1;
  void* ones = allocate(4096 * size_of(type));
  void* again = allocate(4096 * size_of(type));
  void* c = allocate(size_of(type));
  for (int k = 0; k < 4096; ++k) put(type, ones, k, 1);
  multiply(&patterns[0], type, ones, memcpy(again, ones, 4096 * size_of(type)), c, &mask, 1, 1,
           4096);
  CHECK(holds(type, c, 0, 4096));
}

static void gather(Type type, const sparseflow_segment* s, int count, void* out, int64_t batch,
                   int32_t* bad) {
#define CALL(dtype)                                                                         \
  (count == 2   ? sparseflow_gpu_gather_concat_2_##dtype(s[0], s[1], out, batch, bad)       \
   : count == 3 ? sparseflow_gpu_gather_concat_3_##dtype(s[0], s[1], s[2], out, batch, bad) \
                : sparseflow_gpu_gather_concat_n_##dtype(s, count, out, batch, bad))
  (type == F32 ? CALL(f32) : type == F16 ? CALL(f16) : CALL(bf16));
}

static float table_at(int64_t row, int x) { return (float)(1 + (row * 13 + x) % 200); }

static sparseflow_segment draw_segment(Type type, int batch, int max_lookups, int with_bad_id) {
  static const int widths[] = {0, 1, 7, 15, 16, 17, 32, 64, 100, 128};
  sparseflow_segment s = {NULL, NULL, 1 + draw(40), widths[draw(COUNT(widths))],
                          with_bad_id + draw(max_lookups + 1)};
  void* table = allocate(size_of(type) * s.rows * s.width);
  int64_t* ids = allocate(sizeof(int64_t) * batch * s.lookups);
  for (int i = 0; i < s.rows * s.width; ++i) {
    put(type, table, i, table_at(i / s.width, i % s.width));
  }
  for (int i = 0; i < batch * s.lookups; ++i) ids[i] = draw(2 * (int)s.rows) - s.rows;
  const int64_t bad[] = {s.rows, -s.rows - 1, (int64_t)1 << 32U, INT64_MIN};
  if (with_bad_id && batch > 0) ids[draw(batch * s.lookups)] = bad[draw(COUNT(bad))];
  s.table = table;
  s.ids = ids;
  return s;
}

static void test_gather(Type type, int count, int batch, int max_lookups, int with_bad_id) {
  snprintf(context, sizeof context, "gather, type %d, %d segments, batch %d", type, count, batch);
  sparseflow_segment s[26];
  size_t row = 0;
  for (int i = 0; i < count; ++i) {
    s[i] = draw_segment(type, batch, max_lookups, with_bad_id && i == count - 1);
    row += (size_t)s[i].lookups * s[i].width;
  }
  void* out = allocate(size_of(type) * batch * row);
  int32_t bad = 0;
  gather(type, s, count, out, batch, NULL);
  gather(type, s, count, out, batch, &bad);
  CHECK(bad == (with_bad_id && batch > 0));

  size_t next = 0;
  int wrong = 0;
  for (int i = 0; i < batch * count; ++i) {
    const sparseflow_segment* from = &s[i % count];
    for (int j = 0; j < from->lookups * from->width; ++j) {
      const int64_t id = from->ids[i / count * from->lookups + j / from->width];
      const int valid = id >= -from->rows && id < from->rows;
      wrong += !holds(type, out, next++,
                      valid ? table_at((id + from->rows) % from->rows, j % from->width) : 0);
    }
  }
  CHECK(wrong == 0);
  release(out, size_of(type) * batch * row);
}

/* Rows of whole cache lines or of whole vectors have loops of their own, which stream so large an
 * output if it is aligned. */
static void test_large_gather(int width, int misalignment) {
  enum { ROWS = 5, LOOKUPS = 9, BATCH = 1 << 16, WIDEST = 32 };
  const int columns = (LOOKUPS + 2) * width;
  snprintf(context, sizeof context, "large gather of %d, %d floats off", width, misalignment);
  static float table[ROWS * WIDEST];
  static int64_t ids[BATCH * LOOKUPS];
  for (int i = 0; i < ROWS * width; ++i) table[i] = table_at(i / width, i % width);
  for (int i = 0; i < BATCH * LOOKUPS; ++i) ids[i] = draw(2 * ROWS + 1) - ROWS;
  const size_t bytes = sizeof(float) * ((size_t)BATCH * columns + misalignment);
  float* out = allocate(bytes);
  const sparseflow_segment one = {table, ids, ROWS, width, 1};
  const sparseflow_segment many = {table, ids, ROWS, width, LOOKUPS};
  int32_t bad_id = 0;
  sparseflow_gpu_gather_concat_3_f32(one, many, one, out, BATCH, &bad_id);
  CHECK(bad_id == 1);
  int wrong = 0;
  for (int i = 0; i < BATCH * columns; ++i) {
    const int lookup = i % columns / width - 1;
    const int row = i / columns;
    const int64_t id = ids[lookup >= 0 && lookup < LOOKUPS ? row * LOOKUPS + lookup : row];
    wrong += out[i] != (id < ROWS ? table_at((id + ROWS) % ROWS, i % width) : 0);
  }
  CHECK(wrong == 0);
  release(out, bytes);
}

/* Untouched pages cost nothing, so the tables can have more than 2^31 elements, or rows, or none.
 */
static void test_extreme_tables(void) {
  const int64_t elements = (int64_t)3 << 30U;
  uint16_t* table = mmap(NULL, elements * 2, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  table[elements - 1] = 77;
  const int64_t last = -1;
  const sparseflow_segment wide = {table, &last, elements / 2, 2, 1};
  const sparseflow_segment tall = {table, &last, elements, 1, 1};
  const sparseflow_segment empty = {NULL, &last, 0, 1, 1};
  uint16_t out[4] = {1, 1, 1, 1};
  int32_t bad = 0;
  sparseflow_gpu_gather_concat_3_f16(wide, tall, empty, out, 1, &bad);
  CHECK(out[0] == 0 && out[1] == 77 && out[2] == 77 && out[3] == 0 && bad == 1);
  munmap(table, elements * 2);
}

static void test_mask_helpers(void) {
  snprintf(context, sizeof context, "helpers");
  float a[10] = {1, -5, 3, 2, 0, -0.0F, 0, NAN, 1e-40F, 0};
  int32_t mask = -1;
  CHECK(sparseflow_build_mask_f32(a, &mask, 10, 1, 2, 4) == 0);
  CHECK(sparseflow_check_mask(&mask, 10, 2, 4) == 0);
  CHECK(sparseflow_prune_f32(a, &mask, 10, 1, 2, 4) == SPARSEFLOW_OK);
  CHECK(mask == 0x396 && a[0] == 0 && a[1] == -5 && a[2] == 3 && a[3] == 0 && isnan(a[7]));
  CHECK(sparseflow_build_mask_f32(a, &mask, 10, 1, 2, 4) == SPARSEFLOW_OK && mask == 0x396);
  CHECK(sparseflow_check_inactive_rows_f32(a, &mask, 10, 1) == SPARSEFLOW_OK);
  mask = 0x016;
  CHECK(sparseflow_check_mask(&mask, 10, 2, 4) == 1);
  CHECK(sparseflow_check_inactive_rows_f32(a, &mask, 10, 1) == 7);
  mask = 0x733;
  CHECK(sparseflow_check_mask(&mask, 10, 2, 4) == SPARSEFLOW_OK);
  CHECK(sparseflow_check_mask(&mask, 11, 2, 4) == 2);
  CHECK(sparseflow_check_mask(&mask, 10, 2, 5) == SPARSEFLOW_BAD_PATTERN);
  CHECK(sparseflow_check_mask(&mask, 10, 1, 0) == SPARSEFLOW_BAD_PATTERN);

  uint16_t half[4] = {0x0001, 0xc000, 0x3c00, 0x8000}; /* the least f16, -2, 1 and -0 */
  CHECK(sparseflow_build_mask_bf16(half, &mask, 4, 1, 2, 4) == 0 && mask == 0x7);
  CHECK(sparseflow_prune_f16(half, &mask, 4, 1, 1, 4) == SPARSEFLOW_OK && mask == 0x2);
  CHECK(sparseflow_check_inactive_rows_f16(half, &mask, 4, 1) == SPARSEFLOW_OK);
}

int main(void) {
  static const int counts[] = {1, 2, 3, 26};
  static const int batches[] = {0, 1, 33, 700};
  for (Type type = F32; type <= BF16; ++type) {
    test_products(type);
    test_inactive_rows_are_not_read(type);
    test_ones_sum_exactly(type);
    for (int i = 0; i < 32; ++i) test_gather(type, counts[i % 4], batches[i / 4 % 4], 3, i / 16);
    for (int batch = 1; batch <= 3; ++batch) test_gather(type, 3, batch, 4000, 1);
  }
  for (int i = 0; i < 4; ++i) test_large_gather(i < 2 ? 32 : 12, i % 2);
  test_large_gather(13, 0);
  test_extreme_tables();
  test_mask_helpers();
  printf("%d checks hold, %d do not\n", passed, failed);
  return failed != 0;
}
