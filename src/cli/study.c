#include "cli/study.h"

#include "base/file.h"
#include "base/integer.h"
#include "base/text.h"
#include "cli/lines.h"

#include <stdlib.h>
#include <string.h>

enum { FORMAT_VERSION = 1, MAX_FILE_BYTES = 1 << 30 };

static kiln_status note_result(cli_study *study, json_t *result, const char *origin) {
  const char *call = NULL, *gpu = NULL;
  KILN_TRY(kiln_json_check_version(result, origin, FORMAT_VERSION));
  if (json_unpack(result, "{ss ss s[]}", "call", &call, "gpu", &gpu, "candidates") != 0)
    return KILN_FAIL(KILN_INVALID, "%s: it is no line of a study, which has a call, a gpu and candidates", origin);
  if (strcmp(gpu, study->gpu) == 0) json_object_set_new(study->done, call, json_null());
  return KILN_OK;
}

/* Whether a line that is not JSON is one that cli_study_add() had begun when its process ended. */
static bool is_unfinished(const cli_lines *lines) {
  static const char start[] = "{\"version\":1,\"call\":";
  return !lines->line[lines->length] &&
         strncmp(lines->line, start, kiln_min((int64_t)lines->length, sizeof start - 1)) == 0;
}

static kiln_status read_line(cli_study *study, const cli_lines *lines, bool *unfinished) {
  char *origin = kiln_format("%s:%zu", study->path, lines->number);
  if (!origin) return KILN_NO_MEMORY();
  json_t *result = NULL;
  kiln_status status = kiln_json_parse(lines->line, lines->length, origin, &result);
  *unfinished = !result && is_unfinished(lines);
  if (result) status = note_result(study, result, origin);
  json_decref(result);
  free(origin);
  return *unfinished ? KILN_OK : status;
}

/* Leaves the file ready for another line. An editor may have taken the last one's end off. */
static kiln_status resume(cli_study *study, cli_lines *lines) {
  bool unfinished = false;
  while (!unfinished && cli_lines_next(lines)) KILN_TRY(read_line(study, lines, &unfinished));
  if (unfinished) return kiln_file_write(study->path, &(kiln_bytes){lines->text, lines->line - lines->text}, 1);
  if (!lines->size || lines->text[lines->size - 1] == '\n') return KILN_OK;
  return kiln_file_write(study->path, (kiln_bytes[]){{lines->text, lines->size}, {"\n", 1}}, 2);
}

kiln_status cli_study_open(cli_study *study, const char *path, const char *gpu) {
  *study = (cli_study){path, gpu, json_object()};
  if (!study->done) return KILN_NO_MEMORY();
  if (kiln_file_exists(path)) {
    cli_lines lines;
    KILN_TRY(cli_lines_read(path, MAX_FILE_BYTES, &lines));
    kiln_status status = resume(study, &lines);
    free(lines.text);
    KILN_TRY(status);
  }
  study->file = fopen(path, "a");
  return study->file ? KILN_OK : kiln_file_failure(path, "open it for writing");
}

void cli_study_close(cli_study *study) {
  if (study->file) fclose(study->file);
  json_decref(study->done);
}

kiln_status cli_study_add(cli_study *study, const char *call, json_t *candidates) {
  json_t *result =
      json_pack("{si ss ss so}", "version", FORMAT_VERSION, "call", call, "gpu", study->gpu, "candidates", candidates);
  bool written = json_dumpf(result, study->file, JSON_COMPACT | JSON_REAL_PRECISION(6)) == 0 &&
                 fputc('\n', study->file) != EOF && fflush(study->file) == 0;
  json_decref(result);
  if (!written) return KILN_FAIL(KILN_IO_ERROR, "%s: cannot write", study->path);
  return json_object_set_new(study->done, call, json_null()) == 0 ? KILN_OK : KILN_NO_MEMORY();
}
