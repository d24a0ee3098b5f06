/* The store of winners: the operators that were measured to be the fastest.
 *
 * Each contract has a folder, winners/sm_90/gemm-HASH, and each winner a JSON file in it, named by GPU, bucket and
 * operator. A file is only ever replaced whole, and by the same winner, so processes need no locks, stores can be
 * merged by copying, and what this version does not understand stays as it is. Where winners compete, the latest
 * counts. */
#ifndef KILN_DISPATCH_WINNERS_H
#define KILN_DISPATCH_WINNERS_H

#include "base/json.h"
#include "base/system.h"
#include "operator/family.h"
#include "operator/problem.h"

/* Threads may share it. */
typedef struct {
  char *folder; /* NULL when there is nowhere to keep files */
  bool ignores_disk;
  kiln_mutex mutex;
  json_t *shelves; /* by contract's folder, then by file's name: a record, or null for a file that is of no use */
  json_t *retired; /* records that were replaced, to which a caller may still point */
} kiln_winners;

kiln_status kiln_winners_open(kiln_winners *winners, const char *cache_dir, bool ignores_disk);
void kiln_winners_close(kiln_winners *winners);

/* A problem on a GPU, and the operators that accept it. */
typedef struct {
  const kiln_problem *problem;
  const kiln_target *target;
  const kiln_candidate *candidates;
  int count;
} kiln_contest;

typedef enum {
  KILN_NO_WINNER,
  KILN_OTHER_GPU,    /* of another model of the same architecture */
  KILN_OTHER_BUCKET, /* or of this bucket, from a contest that some family of today's was not in */
  KILN_THIS_BUCKET
} kiln_nearness;

typedef struct {
  kiln_nearness nearness;
  kiln_operator op;
  const json_t *record; /* it lasts as long as the store */
} kiln_winner;

/* The nearest winner that is among the candidates. Unless this bucket's is in memory, it looks for new files, and warns
 * once of each that is damaged. */
kiln_winner kiln_winners_find(kiln_winners *winners, const kiln_contest *contest);

/* Makes a record of `op`'s win, adds the members of `details` to it, and keeps it. If it cannot also be written, the
 * result is KILN_IO_ERROR, and *winner is still good. */
kiln_status kiln_winners_add(kiln_winners *winners, const kiln_contest *contest, kiln_operator op, json_t *details,
                             kiln_winner *winner);

/* What every record has. Its pointers last as long as the record. */
typedef struct {
  const char *contract, *gpu;
  int arch, sm_count;
  double measured_at; /* seconds since 1970 */
  json_t *bucket, *op, *families;
} kiln_record;

/* Calls `visit` for each file in the store: with its record, or with NULL and the reason in kiln_last_error(). */
typedef kiln_status (*kiln_record_visitor)(void *data, const char *path, const json_t *json, const kiln_record *record);
kiln_status kiln_winners_visit(const kiln_winners *winners, kiln_record_visitor visit, void *data);

#endif
