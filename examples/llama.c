/* Greedy decoding of a Llama model, with a paged cache of keys and values, and one graph launch for each step.
 *
 *   llama FOLDER COUNT PROMPT...
 *
 * FOLDER is a Hugging Face checkpoint, and each PROMPT is token ids with commas between them. The prompts run as one
 * batch, and each gets a line of its COUNT next tokens. On a GPU it works in the checkpoint's dtype, and without one in
 * float32. To stay short it feeds prompts a token at a time, where an engine would give attention all of them at once.
 */
#include <kiln/kiln.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PAGE = 16, MAX_LAYERS = 128, MAX_BATCH = 64, MAX_TOKENS = 4096, MAX_BUFFERS = 16 * MAX_LAYERS };

static _Noreturn void fail(const char *message, const char *detail) {
  (void)fprintf(stderr, "llama: %s%s\n", message, detail);
  exit(EXIT_FAILURE);
}

static void check(kiln_status status) {
  if (status != KILN_OK) fail(kiln_last_error(), "");
}

/* ---- Tensors ---- */

#define SHAPE(...) (int32_t)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), ((int64_t[]){__VA_ARGS__})

static int32_t device;
static void *buffers[MAX_BUFFERS];
static int buffer_count;

static kiln_tensor make(kiln_dtype dtype, int32_t rank, const int64_t *shape) {
  kiln_tensor tensor = kiln_tensor_view(NULL, dtype, device, rank, shape);
  check(kiln_allocate(device, kiln_tensor_bytes(&tensor), &tensor.data));
  buffers[buffer_count++] = tensor.data;
  return tensor;
}

static kiln_tensor reshape(kiln_tensor tensor, int32_t rank, const int64_t *shape) {
  return kiln_tensor_view(tensor.data, (kiln_dtype)tensor.dtype, device, rank, shape);
}

static kiln_tensor slice(kiln_tensor tensor, int axis, int64_t first, int64_t count) {
  kiln_tensor skipped = reshape(tensor, SHAPE(first * tensor.strides[axis]));
  tensor.data = (char *)tensor.data + kiln_tensor_bytes(&skipped);
  tensor.shape[axis] = count;
  return tensor;
}

static void upload(kiln_tensor tensor, const void *values) {
  check(kiln_copy(tensor.data, device, values, KILN_CPU, kiln_tensor_bytes(&tensor), NULL));
}

/* ---- The model ---- */

typedef struct {
  kiln_tensor attention_norm, qkv, out, mlp_norm, gate_up, down;
} layer;

typedef struct {
  int64_t layer_count, width, ffn_width, heads, kv_heads, head_size, vocabulary;
  double eps, theta;
  kiln_dtype dtype;
  kiln_tensor embedding, final_norm, head;
  layer layers[MAX_LAYERS];
} model;

/* The number after a key of config.json. A larger program would use a JSON library. */
static double setting(const char *config, const char *key, double otherwise) {
  char quoted[64], *end = NULL;
  (void)snprintf(quoted, sizeof quoted, "\"%s\"", key);
  const char *found = strstr(config, quoted), *colon = found ? strchr(found, ':') : NULL;
  double value = colon ? strtod(colon + 1, &end) : 0;
  if (!colon || end == colon + 1) value = otherwise;
  if (!(value > 0 && value < 1e9)) fail("config.json has no usable ", key);
  return value;
}

static void read_config(model *m, const char *folder) {
  static char path[4096], config[1 << 16];
  (void)snprintf(path, sizeof path, "%s/config.json", folder);
  FILE *file = fopen(path, "r");
  if (!file || fread(config, 1, sizeof config - 1, file) == 0) fail("cannot read ", path);
  (void)fclose(file);
  if (!strstr(config, "\"llama\"") || !strstr(config, "\"silu\"") || strstr(config, "\"factor\""))
    fail("this is not a plain Llama, with SiLU and unscaled positions: ", path);
  m->layer_count = (int64_t)setting(config, "num_hidden_layers", 0);
  m->width = (int64_t)setting(config, "hidden_size", 0);
  m->ffn_width = (int64_t)setting(config, "intermediate_size", 0);
  m->vocabulary = (int64_t)setting(config, "vocab_size", 0);
  m->heads = (int64_t)setting(config, "num_attention_heads", 0);
  m->kv_heads = (int64_t)setting(config, "num_key_value_heads", (double)m->heads);
  m->head_size = (int64_t)setting(config, "head_dim", (double)m->width / (double)m->heads);
  m->eps = setting(config, "rms_norm_eps", 1e-6);
  m->theta = setting(config, "rope_theta", 1e4);
  if (m->layer_count > MAX_LAYERS) fail("too many layers in ", path);
}

static kiln_tensor find(const kiln_checkpoint *checkpoint, const char *name) {
  kiln_tensor tensor;
  check(kiln_checkpoint_find(checkpoint, name, &tensor));
  return tensor;
}

static kiln_tensor fill(const kiln_checkpoint *checkpoint, const char *name, kiln_tensor tensor) {
  check(kiln_checkpoint_read(checkpoint, name, &tensor, NULL));
  return tensor;
}

static kiln_tensor fill_part(const kiln_checkpoint *checkpoint, int index, const char *module, kiln_tensor tensor) {
  char name[128];
  (void)snprintf(name, sizeof name, "model.layers.%d.%s.bias", index, module);
  if (find(checkpoint, name).dtype) fail("biases are not supported: ", name);
  (void)snprintf(name, sizeof name, "model.layers.%d.%s.weight", index, module);
  return fill(checkpoint, name, tensor);
}

/* Matrices that multiply the same input are stacked, so that one product serves them. */
static layer load_layer(const model *m, const kiln_checkpoint *checkpoint, int i) {
  int64_t q = m->heads * m->head_size, kv = m->kv_heads * m->head_size, ffn = m->ffn_width;
  layer l = {.qkv = make(m->dtype, SHAPE(q + 2 * kv, m->width)), .gate_up = make(m->dtype, SHAPE(2 * ffn, m->width))};
  l.attention_norm = fill_part(checkpoint, i, "input_layernorm", make(m->dtype, SHAPE(m->width)));
  fill_part(checkpoint, i, "self_attn.q_proj", slice(l.qkv, 0, 0, q));
  fill_part(checkpoint, i, "self_attn.k_proj", slice(l.qkv, 0, q, kv));
  fill_part(checkpoint, i, "self_attn.v_proj", slice(l.qkv, 0, q + kv, kv));
  l.out = fill_part(checkpoint, i, "self_attn.o_proj", make(m->dtype, SHAPE(m->width, q)));
  l.mlp_norm = fill_part(checkpoint, i, "post_attention_layernorm", make(m->dtype, SHAPE(m->width)));
  fill_part(checkpoint, i, "mlp.gate_proj", slice(l.gate_up, 0, 0, ffn));
  fill_part(checkpoint, i, "mlp.up_proj", slice(l.gate_up, 0, ffn, ffn));
  l.down = fill_part(checkpoint, i, "mlp.down_proj", make(m->dtype, SHAPE(m->width, ffn)));
  return l;
}

static void load(model *m, const char *folder) {
  static const char embedding[] = "model.embed_tokens.weight", head[] = "lm_head.weight";
  kiln_checkpoint *checkpoint = NULL;
  read_config(m, folder);
  check(kiln_checkpoint_open(folder, &checkpoint));
  m->dtype = device == KILN_CPU ? KILN_FLOAT32 : (kiln_dtype)find(checkpoint, embedding).dtype;
  m->head = m->embedding = fill(checkpoint, embedding, make(m->dtype, SHAPE(m->vocabulary, m->width)));
  if (find(checkpoint, head).dtype) m->head = fill(checkpoint, head, make(m->dtype, SHAPE(m->vocabulary, m->width)));
  m->final_norm = fill(checkpoint, "model.norm.weight", make(m->dtype, SHAPE(m->width)));
  for (int i = 0; i < m->layer_count; i++) m->layers[i] = load_layer(m, checkpoint, i);
  kiln_checkpoint_close(checkpoint);
}

/* ---- A step: one token of each sequence. All that changes between steps is in tensors, so one graph serves. ---- */

typedef struct {
  const model *model;
  kiln_context *context;
  kiln_options options;
  kiln_tensor ids, lengths, page_table; /* the inputs */
  kiln_tensor cos, sin, keys[MAX_LAYERS], values[MAX_LAYERS];
  kiln_tensor x, normed, qkv, mixed, update, logits;
} decoder;

/* While there is no workspace, it only makes the call ready, which compiles and tunes, and notes what it will need. */
static void run(decoder *d, const kiln_header *args) {
  uint64_t bytes = 0;
  if (d->options.workspace)
    check(kiln_run(d->context, args, &d->options));
  else
    check(kiln_workspace_size(d->context, args, &d->options, &bytes));
  if (bytes > d->options.workspace_size) d->options.workspace_size = bytes;
}

static void embed(decoder *d) {
  kiln_embedding_args args;
  check(kiln_args_init(&args.header, KILN_OP_EMBEDDING, sizeof args));
  args.ids = d->ids, args.weight = d->model->embedding, args.out = d->x;
  run(d, &args.header);
}

/* normed = norm(x), after x += update if there is one. */
static void normalize(decoder *d, kiln_tensor weight, int updated) {
  kiln_rmsnorm_args args;
  check(kiln_args_init(&args.header, KILN_OP_RMSNORM, sizeof args));
  args.x = updated ? d->update : d->x;
  if (updated) args.residual = args.sum = d->x;
  args.weight = weight, args.eps = d->model->eps, args.out = d->normed;
  run(d, &args.header);
}

static void project(decoder *d, kiln_tensor x, kiln_tensor weight, kiln_tensor out) {
  kiln_linear_args args;
  check(kiln_args_init(&args.header, KILN_OP_LINEAR, sizeof args));
  args.x = x, args.weight = weight, args.out = out;
  run(d, &args.header);
}

/* One call rotates the query and the key, adds the key and the value to their page, and attends. */
static void attend(decoder *d, int index) {
  const model *m = d->model;
  int64_t batch = d->ids.shape[0];
  kiln_tensor heads = reshape(d->qkv, SHAPE(batch, 1, m->heads + 2 * m->kv_heads, m->head_size));
  kiln_attention_decode_args args;
  check(kiln_args_init(&args.header, KILN_OP_ATTENTION_DECODE, sizeof args));
  args.q = slice(heads, 2, 0, m->heads);
  args.k_new = slice(heads, 2, m->heads, m->kv_heads);
  args.v_new = slice(heads, 2, m->heads + m->kv_heads, m->kv_heads);
  args.k_cache = d->keys[index], args.v_cache = d->values[index];
  args.cache_lengths = d->lengths, args.page_table = d->page_table;
  args.cos = d->cos, args.sin = d->sin;
  args.out = reshape(d->mixed, SHAPE(batch, 1, m->heads, m->head_size));
  run(d, &args.header);
}

static void feed_forward(decoder *d, const layer *l) {
  kiln_mlp_args args;
  check(kiln_args_init(&args.header, KILN_OP_MLP, sizeof args));
  args.x = d->normed, args.weight1 = l->gate_up, args.weight2 = l->down, args.out = d->update;
  args.activation = KILN_SWIGLU;
  run(d, &args.header);
}

static kiln_status step(void *user, void *stream) {
  decoder *d = user;
  const model *m = d->model;
  d->options.stream = stream;
  embed(d);
  for (int i = 0; i < m->layer_count; i++) {
    const layer *l = &m->layers[i];
    normalize(d, l->attention_norm, i > 0);
    project(d, d->normed, l->qkv, d->qkv);
    attend(d, i);
    project(d, d->mixed, l->out, d->update);
    normalize(d, l->mlp_norm, 1);
    feed_forward(d, l);
  }
  normalize(d, m->final_norm, 1);
  project(d, d->normed, m->head, d->logits);
  return KILN_OK;
}

static kiln_tensor rotation_table(const model *m, int64_t positions, double (*function)(double)) {
  int64_t pairs = m->head_size / 2;
  kiln_tensor table = make(KILN_FLOAT32, SHAPE(positions, pairs));
  float *values = malloc(kiln_tensor_bytes(&table));
  if (!values) fail("out of memory", "");
  for (int64_t position = 0; position < positions; position++)
    for (int64_t i = 0; i < pairs; i++)
      values[position * pairs + i] = (float)function((double)position / pow(m->theta, (double)i / (double)pairs));
  upload(table, values);
  free(values);
  return table;
}

static void set_up(decoder *d, int64_t batch, int64_t pages_each) {
  const model *m = d->model;
  d->ids = make(KILN_INT32, SHAPE(batch));
  d->lengths = make(KILN_INT32, SHAPE(batch));
  d->page_table = make(KILN_INT32, SHAPE(batch, pages_each));
  d->cos = rotation_table(m, pages_each * PAGE, cos);
  d->sin = rotation_table(m, pages_each * PAGE, sin);
  for (int i = 0; i < m->layer_count; i++) {
    d->keys[i] = make(m->dtype, SHAPE(batch * pages_each, PAGE, m->kv_heads, m->head_size));
    d->values[i] = make(m->dtype, SHAPE(batch * pages_each, PAGE, m->kv_heads, m->head_size));
  }
  d->x = make(m->dtype, SHAPE(batch, m->width));
  d->normed = make(m->dtype, SHAPE(batch, m->width));
  d->update = make(m->dtype, SHAPE(batch, m->width));
  d->qkv = make(m->dtype, SHAPE(batch, (m->heads + 2 * m->kv_heads) * m->head_size));
  d->mixed = make(m->dtype, SHAPE(batch, m->heads * m->head_size));
  d->logits = make(KILN_FLOAT32, SHAPE(batch, m->vocabulary));

  check(kiln_context_create(NULL, &d->context));
  kiln_options_init(&d->options, sizeof d->options);
  step(d, NULL);
  d->options.workspace = make(KILN_BOOL, SHAPE((int64_t)d->options.workspace_size + 1)).data;
}

/* ---- Decoding ---- */

typedef struct {
  int32_t tokens[MAX_TOKENS];
  int given;
} sequence;

static int32_t likeliest(const float *logits, int64_t count) {
  int32_t best = 0;
  for (int32_t i = 1; i < count; i++) best = logits[i] > logits[best] ? i : best;
  return best;
}

/* A sequence takes the next free page when it needs one, so its pages are not neighbours. */
static void decode(decoder *d, sequence *sequences, int batch, int steps) {
  static int32_t page_table[MAX_BATCH * MAX_TOKENS / PAGE];
  int32_t ids[MAX_BATCH], lengths[MAX_BATCH], pages_taken = 0;
  int64_t vocabulary = d->model->vocabulary;
  float *logits = malloc(kiln_tensor_bytes(&d->logits));
  if (!logits) fail("out of memory", "");
  kiln_graph *graph = NULL;
  check(kiln_graph_create(device, step, d, &graph));
  for (int position = 0; position < steps; position++) {
    for (int b = 0; b < batch; b++) {
      ids[b] = sequences[b].tokens[position], lengths[b] = position;
      if (position % PAGE == 0) page_table[b * d->page_table.shape[1] + position / PAGE] = pages_taken++;
    }
    upload(d->ids, ids), upload(d->lengths, lengths);
    if (position % PAGE == 0) upload(d->page_table, page_table);
    check(kiln_graph_launch(graph, NULL));
    check(kiln_copy(logits, KILN_CPU, d->logits.data, device, kiln_tensor_bytes(&d->logits), NULL));
    for (int b = 0; b < batch; b++)
      if (position + 1 >= sequences[b].given)
        sequences[b].tokens[position + 1] = likeliest(logits + b * vocabulary, vocabulary);
  }
  kiln_graph_destroy(graph);
  free(logits);
}

static void read_prompt(sequence *s, const char *prompt, int64_t vocabulary, long count) {
  char *end = NULL;
  for (const char *at = prompt; at == prompt || *end; at = end + 1) {
    long id = strtol(at, &end, 10);
    if (end == at || (*end && *end != ',') || id < 0 || id >= vocabulary) fail("not the model's token ids: ", prompt);
    if (s->given + count >= MAX_TOKENS) fail("too many tokens after ", prompt);
    s->tokens[s->given++] = (int32_t)id;
  }
}

int main(int argc, char **argv) {
  static model m;
  static decoder d = {.model = &m};
  static sequence sequences[MAX_BATCH];
  int batch = argc - 3, longest = 0;
  long count = batch > 0 ? strtol(argv[2], NULL, 10) : 0;
  if (count < 1 || count >= MAX_TOKENS || batch > MAX_BATCH)
    fail("usage: llama FOLDER COUNT PROMPT..., with up to 64 prompts such as 1,504,1450", "");

  device = kiln_gpu_count() > 0 ? 0 : KILN_CPU;
  load(&m, argv[1]);
  for (int b = 0; b < batch; b++) {
    read_prompt(&sequences[b], argv[3 + b], m.vocabulary, count);
    if (sequences[b].given > longest) longest = sequences[b].given;
  }
  int steps = longest + (int)count - 1;
  set_up(&d, batch, (steps + PAGE - 1) / PAGE);
  decode(&d, sequences, batch, steps);
  for (int b = 0; b < batch; b++)
    for (int i = 0; i < count; i++)
      printf("%d%c", sequences[b].tokens[sequences[b].given + i], i + 1 < count ? ',' : '\n');

  kiln_context_destroy(d.context);
  while (buffer_count) kiln_free(device, buffers[--buffer_count]);
  return EXIT_SUCCESS;
}
