/* What the three attention operations' kernels are told alike, and the parameters of this folder's. */
#ifndef KILN_OPS_ATTENTION_PARAMS_CUH
#define KILN_OPS_ATTENTION_PARAMS_CUH

#include "ptx/types.cuh"

/* It is the longest sequence, and so also a window that hides nothing. Sums of a few positions fit in an int. */
enum { ATTENTION_MAX_LENGTH = 1 << 28 };

typedef struct {
  void *data;
  i64 batch, token, head, channel; /* strides */
  int dtype;                       /* ABSENT if it was not given */
  int in_pieces;                   /* every 8 channels are whole, dense and aligned to 16 bytes */
} attention_tensor;

/* Who attends to what. */
typedef struct {
  attention_tensor q, k, v, out, lse;
  attention_tensor mask, score_mask;           /* the second has its keys as channels */
  attention_tensor query_offsets, key_offsets; /* when sequences are packed */
  attention_tensor lengths, starts, pages;     /* when k and v are caches */
  i64 batches;
  int spans;         /* when packed: the sequences, and the tokens before and after them as two more with no partner */
  int queries, keys; /* in a batch; for a cache, its capacity */
  int heads, key_heads, group, head_size;
  int left, right; /* the window */
  int appended, page_size, page_count;
  u32 page_multiplier, page_shift; /* which divide a key's number by page_size */
  double exact_scale, exact_softcap;
  float scale, softcap;
  float gain;     /* scale * log2(e) */
  float cap_gain; /* 2 * log2(e) * scale / softcap */
} attention_problem;

/* The widest box, in bytes, that rows of this many bytes divide into. */
#define BOX_WIDTH(row_bytes) ((row_bytes) % 128 == 0 ? 128 : (row_bytes) % 64 == 0 ? 64 : 32)

/* Blocks take items in turn. An item is a tile of one head, and heads go in sections, whose data stays in L2 while
 * their first tiles, then their second tiles and so on, are taken. */
typedef struct {
  int items, tiles, heads, section; /* `heads` counts over all batches */
  u32 *tickets;                     /* a counter of the items taken */
} attention_schedule;

/* What the masks leave of each tile of scores. Tiles are counted from the last query and the last key. */
enum { ATTENTION_SOME_SEEN = 1, ATTENTION_SOME_ALTERED = 2 };

typedef struct {
  u8 *tiles;                   /* NULL if the call is too short to be worth a survey */
  i64 batch, head, query_tile; /* strides */
} attention_survey;

typedef struct {
  attention_problem problem;
  attention_survey survey;
  i64 batches, heads, query_tiles, key_tiles; /* 1 where the masks are broadcast */
  int tile_queries, tile_keys;
} attention_survey_params;

enum { ATTENTION_GENERAL_QUERIES = 16, ATTENTION_GENERAL_KEYS = WARP };

/* Of the forward kernels on tensor cores. */
typedef struct {
  tensor_map q, k, v; /* for Hopper's */
  attention_problem problem;
  attention_schedule schedule;
  attention_survey survey;
} attention_params;

#endif
