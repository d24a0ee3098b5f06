#include "dispatch/winners.h"

#include "base/file.h"
#include "base/folder.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { FORMAT_VERSION = 1, MAX_FILE_BYTES = 4 << 20 };

kiln_status kiln_winners_open(kiln_winners *winners, const char *cache_dir, bool ignores_disk) {
  *winners = (kiln_winners){.folder = cache_dir ? kiln_format("%s/winners", cache_dir) : NULL,
                            .ignores_disk = ignores_disk,
                            .mutex = KILN_MUTEX_INIT,
                            .shelves = json_object(),
                            .retired = json_array()};
  return winners->shelves && winners->retired ? KILN_OK : KILN_NO_MEMORY();
}

void kiln_winners_close(kiln_winners *winners) {
  free(winners->folder);
  json_decref(winners->shelves);
  json_decref(winners->retired);
}

/* ---- Files ---- */

static bool is_record_name(const char *name) {
  const char *suffix = strrchr(name, '.');
  return suffix && strcmp(suffix, ".json") == 0;
}

static kiln_status unpack_record(const json_t *json, const char *path, kiln_record *record) {
  json_error_t error;
  KILN_TRY(kiln_json_check_version(json, path, FORMAT_VERSION));
  if (json_unpack_ex((json_t *)json, &error, 0, "{ss ss si si sF so so so}", "contract", &record->contract, "gpu",
                     &record->gpu, "arch", &record->arch, "sms", &record->sm_count, "measured_at", &record->measured_at,
                     "bucket", &record->bucket, "operator", &record->op, "families", &record->families) != 0)
    return KILN_FAIL(KILN_INVALID, "%s: it is no winner's record: %s", path, error.text);
  if (json_is_object(record->bucket) && json_is_object(record->families) && record->sm_count > 0 &&
      json_is_string(json_object_get(record->op, "family")))
    return KILN_OK;
  return KILN_FAIL(KILN_INVALID, "%s: it is no winner's record: its bucket, operator, families or sms is malformed",
                   path);
}

/* NULL, with a message, for a file that cannot be used. */
static json_t *read_record(const char *path, kiln_record *record) {
  json_t *json = NULL;
  if (kiln_json_read(path, MAX_FILE_BYTES, &json) == KILN_OK && unpack_record(json, path, record) == KILN_OK)
    return json;
  json_decref(json);
  return NULL;
}

typedef struct {
  kiln_record_visitor visit;
  void *data;
  int depth; /* of the folders that are still to be entered */
} tour;

static kiln_status visit_entry(void *data, const char *path, const char *name) {
  tour inner = *(const tour *)data;
  if (inner.depth-- > 0) return kiln_folder_visit(path, visit_entry, &inner);
  if (!is_record_name(name)) return KILN_OK;
  kiln_record record;
  json_t *json = read_record(path, &record);
  kiln_status status = inner.visit(inner.data, path, json, json ? &record : NULL);
  json_decref(json);
  return status;
}

kiln_status kiln_winners_visit(const kiln_winners *winners, kiln_record_visitor visit, void *data) {
  return winners->folder ? kiln_folder_visit(winners->folder, visit_entry, &(tour){visit, data, 2}) : KILN_OK;
}

/* ---- Shelves: what is known of one contract ---- */

typedef struct {
  kiln_winners *winners;
  kiln_text contract;
  char *folder;
  json_t *records; /* read and changed only under the mutex */
} shelf;

static kiln_status open_shelf(kiln_winners *winners, const kiln_contest *contest, shelf *s) {
  *s = (shelf){.winners = winners};
  kiln_problem_contract(contest->problem, &s->contract);
  if (s->contract.failed) return KILN_NO_MEMORY();
  s->folder =
      kiln_format("%s/sm_%d/%s-%016" PRIx64, winners->folder ? winners->folder : "", contest->target->arch,
                  contest->problem->recipe.operation->name, kiln_hash_bytes(s->contract.data, s->contract.length).low);
  if (!s->folder) return KILN_NO_MEMORY();
  kiln_mutex_lock(&winners->mutex);
  if (!json_object_get(winners->shelves, s->folder))
    json_object_set_new_nocheck(winners->shelves, s->folder, json_object());
  s->records = json_object_get(winners->shelves, s->folder);
  kiln_mutex_unlock(&winners->mutex);
  return s->records ? KILN_OK : KILN_NO_MEMORY();
}

static void close_shelf(shelf *s) {
  free(s->contract.data);
  free(s->folder);
}

/* Says whether the name was new. With `json` NULL it only asks. */
static bool shelve_if_new(const shelf *s, const char *name, json_t *json) {
  kiln_mutex_lock(&s->winners->mutex);
  bool is_new = !json_object_get(s->records, name);
  if (is_new && json) json_object_set_nocheck(s->records, name, json);
  kiln_mutex_unlock(&s->winners->mutex);
  return is_new;
}

static kiln_status read_if_new(void *data, const char *path, const char *name) {
  const shelf *s = data;
  if (!is_record_name(name) || !shelve_if_new(s, name, NULL)) return KILN_OK;
  kiln_record record;
  json_t *json = read_record(path, &record);
  bool fits = json && strcmp(record.contract, s->contract.data) == 0;
  if (json && !fits) kiln_set_error("%s: its contract is not that of its folder", path);
  if (shelve_if_new(s, name, fits ? json : json_null()) && !fits)
    kiln_warn("%s; the file is left as it is, and not used", kiln_last_error());
  json_decref(json);
  return KILN_OK;
}

/* ---- Finding ---- */

/* In doublings, added over the run-time dimensions. */
static double bucket_distance(const json_t *bucket, const kiln_recipe *recipe) {
  double total = 0;
  for (int d = 1; d < recipe->operation->dimension_count; d++) {
    const kiln_dimension *dimension = &recipe->operation->dimensions[d];
    double stored = fabs(json_number_value(json_object_get(bucket, dimension->name)));
    if (dimension->run_time) total += fabs(log2((stored + 0.5) / ((double)kiln_bucket_of(recipe->size[d]) + 0.5)));
  }
  return total;
}

static bool all_competed(const json_t *families, const kiln_contest *contest) {
  for (int i = 0; i < contest->count; i++) {
    const kiln_family *family = contest->candidates[i].op.family;
    const json_t *revision = json_object_get(families, family->name);
    if (family->tier == KILN_TIER_TUNED && (!revision || json_integer_value(revision) != family->revision))
      return false;
  }
  return true;
}

static bool find_candidate(const json_t *identity, const kiln_contest *contest, kiln_operator *op) {
  for (int i = 0; i < contest->count; i++) {
    *op = contest->candidates[i].op;
    if (kiln_operator_is(*op, identity))
      return json_integer_value(json_object_get(identity, "revision")) == op->family->revision;
  }
  return false;
}

static kiln_winner nearest(const shelf *s, const kiln_contest *contest) {
  const kiln_target *gpu = kiln_target_whole(contest->target);
  kiln_winner best = {0};
  double least = 0, latest = 0;
  const char *name = NULL;
  json_t *json = NULL;
  kiln_mutex_lock(&s->winners->mutex);
  json_object_foreach(s->records, name, json) {
    kiln_record record;
    kiln_winner found = {.nearness = KILN_OTHER_GPU, .record = json};
    if (json_is_null(json) || unpack_record(json, name, &record) != KILN_OK ||
        !find_candidate(record.op, contest, &found.op))
      continue;
    double distance = bucket_distance(record.bucket, &contest->problem->recipe);
    if (strcmp(record.gpu, gpu->name) == 0 && record.sm_count == gpu->sm_count)
      found.nearness = distance == 0 && all_competed(record.families, contest) ? KILN_THIS_BUCKET : KILN_OTHER_BUCKET;
    bool closer = distance < least || (distance == least && record.measured_at > latest);
    if (found.nearness > best.nearness || (found.nearness == best.nearness && closer))
      best = found, least = distance, latest = record.measured_at;
  }
  kiln_mutex_unlock(&s->winners->mutex);
  return best;
}

kiln_winner kiln_winners_find(kiln_winners *winners, const kiln_contest *contest) {
  shelf s;
  kiln_winner winner = {0};
  if (open_shelf(winners, contest, &s) == KILN_OK) {
    winner = nearest(&s, contest);
    if (winner.nearness != KILN_THIS_BUCKET && winners->folder && !winners->ignores_disk) {
      kiln_folder_visit(s.folder, read_if_new, &s); /* a folder that cannot be listed is a miss */
      winner = nearest(&s, contest);
    }
  }
  close_shelf(&s);
  return winner;
}

/* ---- Adding ---- */

static json_t *make_record(const shelf *s, const kiln_contest *contest, kiln_operator op) {
  const kiln_recipe *recipe = &contest->problem->recipe;
  const kiln_target *gpu = kiln_target_whole(contest->target);
  json_t *bucket = json_object(), *families = json_object();
  for (int d = 1; d < recipe->operation->dimension_count; d++) {
    const kiln_dimension *dimension = &recipe->operation->dimensions[d];
    if (dimension->run_time && recipe->size[d])
      json_object_set_new(bucket, dimension->name, json_integer(kiln_bucket_of(recipe->size[d])));
  }
  for (const kiln_candidate *c = contest->candidates; c < contest->candidates + contest->count; c++)
    json_object_set_new(families, c->op.family->name, json_integer(c->op.family->revision));
  struct timespec now = {0};
  timespec_get(&now, TIME_UTC);
  return json_pack("{si ss so ss si si so sf so}", "version", FORMAT_VERSION, "contract", s->contract.data, "bucket",
                   bucket, "gpu", gpu->name, "arch", gpu->arch, "sms", gpu->sm_count, "operator",
                   kiln_operator_identity(op), "measured_at",
                   (double)now.tv_sec + round((double)now.tv_nsec * 1e-6) * 1e-3, "families", families);
}

/* Such as NVIDIA-H100-132.B1.M512.9f3c01d2.json. */
static void name_file(const kiln_record *record, const kiln_target *gpu, kiln_operator op, kiln_text *name) {
  kiln_text_add(name, "%s-%d", kiln_target_file_name(gpu).text, record->sm_count);
  const char *dimension = NULL;
  json_t *size = NULL;
  json_object_foreach(record->bucket, dimension, size) {
    kiln_text_add(name, ".%s%" JSON_INTEGER_FORMAT, dimension, json_integer_value(size));
  }
  kiln_operator_name full = kiln_operator_name_of(op);
  uint64_t identity = kiln_hash_bytes(full.text, strlen(full.text)).low + (uint64_t)op.family->revision;
  kiln_text_add(name, ".%08" PRIx32 ".json", (uint32_t)identity);
}

static kiln_status write_record(const shelf *s, const char *name, const json_t *json) {
  if (!s->winners->folder) return KILN_FAIL(KILN_IO_ERROR, "none of KILN_CACHE_DIR, XDG_CACHE_HOME and HOME is set");
  KILN_TRY(kiln_folder_create(s->folder));
  kiln_text path = {0};
  kiln_text_add(&path, "%s/%s", s->folder, name);
  /* A damaged file may be worth repairing, so it stays, and the winner takes a longer name. */
  kiln_record record;
  json_t *old = NULL;
  while (!path.failed && kiln_file_exists(path.data) && !(old = read_record(path.data, &record)))
    kiln_text_add(&path, ".json");
  json_decref(old);
  kiln_status status = path.failed ? KILN_NO_MEMORY() : kiln_json_write(path.data, json);
  free(path.data);
  return status;
}

static kiln_status keep(const shelf *s, const kiln_target *gpu, json_t *json, kiln_operator op, kiln_winner *winner) {
  kiln_record record;
  kiln_text name = {0};
  KILN_TRY(unpack_record(json, s->folder, &record));
  name_file(&record, gpu, op, &name);
  kiln_mutex_lock(&s->winners->mutex);
  json_t *old = json_object_get(s->records, kiln_text_get(&name));
  bool kept = !name.failed && (!old || json_array_append(s->winners->retired, old) == 0) &&
              json_object_set(s->records, name.data, json) == 0;
  kiln_mutex_unlock(&s->winners->mutex);
  if (kept) *winner = (kiln_winner){KILN_THIS_BUCKET, op, json};
  kiln_status status = kept ? write_record(s, name.data, json) : KILN_NO_MEMORY();
  free(name.data);
  return status;
}

kiln_status kiln_winners_add(kiln_winners *winners, const kiln_contest *contest, kiln_operator op, json_t *details,
                             kiln_winner *winner) {
  shelf s;
  kiln_status status = open_shelf(winners, contest, &s);
  json_t *json = status == KILN_OK ? make_record(&s, contest, op) : NULL;
  status =
      json && json_object_update(json, details) == 0 ? keep(&s, contest->target, json, op, winner) : KILN_NO_MEMORY();
  json_decref(json);
  close_shelf(&s);
  return status;
}
