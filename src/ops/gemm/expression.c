/* A recursive descent over this grammar, which adds each step as soon as it has been read:
 *
 *     text    = [name "=" sum] {(";" | newline) [name "=" sum]}
 *     sum     = product {("+" | "-") product}
 *     product = factor {("*" | "/") factor}
 *     factor  = {"-"} ("(" sum ")" | number | name | name "(" sum ["," sum] ")")
 */
#include "ops/gemm/expression.h"

#include "base/integer.h"
#include "ops/activation.h"

#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MAX_NESTING = 32, MAX_NAMES = 64, NO_VALUE = -1 };
enum { LAST_STEPS = 6 }; /* to store a name, add c and store the result */

typedef struct {
  const char *start;
  int length;
} word;

/* For printing a word with "%.*s". */
#define WORD(name) (name).length, (name).start

typedef enum { COMPUTED, PRODUCT, OPERAND, SCALAR, STORED } name_kind;

typedef struct {
  word name;
  name_kind kind;
  int index; /* in the arguments' array of its kind */
  int value; /* NO_VALUE until it has been loaded or assigned */
  bool used;
} binding;

typedef struct {
  const kiln_gemm_args *args;
  kiln_program *program;
  const char *at;
  int parentheses; /* open ones */
  binding names[MAX_NAMES];
  int name_count;
} parser;

/* ---- Words ---- */

static bool is_digit(char c) { return c >= '0' && c <= '9'; }
static bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }

static word name_at(const char *text) {
  word name = {text, 0};
  while (is_letter(text[name.length]) || (name.length && is_digit(text[name.length]))) name.length++;
  return name;
}

static bool same(word a, word b) { return a.length == b.length && memcmp(a.start, b.start, (size_t)a.length) == 0; }
static word word_of(const char *text) { return (word){text, (int)strlen(text)}; }

/* The next character that matters. A newline inside parentheses does not. */
static char peek(parser *p) {
  while (*p->at == ' ' || *p->at == '\t' || *p->at == '\r' || (*p->at == '\n' && p->parentheses)) p->at++;
  return *p->at;
}

static bool take(parser *p, char symbol) {
  if (peek(p) != symbol) return false;
  p->at++;
  return true;
}

__attribute__((format(printf, 3, 4))) static void describe(const parser *p, const char *where, const char *format,
                                                           ...) {
  char problem[256];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(problem, sizeof problem, format, arguments);
  va_end(arguments);
  int line = 1, column = 1;
  for (const char *c = p->args->epilogue; c < where; c++) {
    line += *c == '\n';
    column = *c == '\n' ? 1 : column + 1;
  }
  if (strchr(p->args->epilogue, '\n'))
    kiln_set_error("epilogue, line %d, column %d: %s", line, column, problem);
  else
    kiln_set_error("epilogue, column %d: %s", column, problem);
}

#define FAIL_AT(p, where, ...) (describe(p, where, __VA_ARGS__), KILN_INVALID)
#define TOO_MANY(p, where, limit, what) (describe(p, where, "the limit is %d %s", limit, what), KILN_UNSUPPORTED)

static kiln_status expect(parser *p, char symbol) {
  return take(p, symbol) ? KILN_OK : FAIL_AT(p, p->at, "expected '%c'", symbol);
}

/* ---- Names ---- */

static binding *find(parser *p, word name) {
  for (int i = 0; i < p->name_count; i++)
    if (same(p->names[i].name, name)) return &p->names[i];
  return NULL;
}

static binding *declare(parser *p, word name, name_kind kind, int index, int value) {
  p->names[p->name_count] = (binding){name, kind, index, value, false};
  return &p->names[p->name_count++];
}

/* Declares the names in a list, and gives their count. */
static kiln_status declare_list(parser *p, const char *field, const char *list, name_kind kind, int room, int *count) {
  for (*count = 0; list; list = *list ? list + 1 : NULL) {
    word name = name_at(list + strspn(list, " "));
    list = name.start + name.length + strspn(name.start + name.length, " ");
    if (!name.length || (*list && *list != ','))
      return KILN_FAIL(KILN_INVALID, "%s must be names of letters, digits and underscores, between commas", field);
    if (find(p, name) || same(name, word_of("D")) || same(name, word_of("accum_up")))
      return KILN_FAIL(KILN_INVALID, "%s has %.*s, a name that is taken", field, WORD(name));
    if (*count == room) return KILN_FAIL(KILN_UNSUPPORTED, "%s has more than %d names", field, room);
    declare(p, name, kind, (*count)++, NO_VALUE);
  }
  return KILN_OK;
}

/* ---- Expressions ---- */

static kiln_status read_sum(parser *p, int *value);

/* By hand, since strtod() follows the locale. */
static kiln_status read_number(parser *p, int *value) {
  const char *start = p->at;
  double digits = 0, exponent = 0, written = 0;
  for (; is_digit(*p->at); p->at++) digits = 10 * digits + (*p->at - '0');
  if (*p->at == '.')
    for (p->at++; is_digit(*p->at); p->at++) {
      if (digits < 1e20) digits = 10 * digits + (*p->at - '0'), exponent--;
    }
  if (*p->at == 'e' || *p->at == 'E') {
    bool negative = *++p->at == '-';
    p->at += negative || *p->at == '+';
    if (!is_digit(*p->at)) return FAIL_AT(p, p->at, "expected an exponent");
    for (; is_digit(*p->at); p->at++) written = 10 * written + (*p->at - '0');
    exponent += negative ? -written : written;
  }
  double number = digits == 0 ? 0 : exponent < 0 ? digits / pow(10, -exponent) : digits * pow(10, exponent);
  if (!(number <= FLT_MAX)) return FAIL_AT(p, start, "this number is too large for float32");
  *value = kiln_program_scalar(p->program, number);
  return KILN_OK;
}

typedef struct {
  const char *name;
  int operation, arguments;
  kiln_activation activation;
} function;

static bool find_function(word name, function *found) {
  static const function plain[] = {{"exp", STEP_EXP, 1},
                                   {"tanh", STEP_TANH, 1},
                                   {"sigmoid", STEP_SIGMOID, 1},
                                   {"maximum", STEP_MAXIMUM, 2},
                                   {"minimum", STEP_MINIMUM, 2}};
  for (int i = 0; i < KILN_COUNT(plain); i++) {
    *found = plain[i];
    if (same(name, word_of(found->name))) return true;
  }
  word suffix = word_of("_slope"), stem = {name.start, name.length - suffix.length};
  bool slope = stem.length > 0 && same((word){stem.start + stem.length, suffix.length}, suffix);
  for (kiln_activation activation = KILN_RELU; kiln_activation_and_gate_names[activation]; activation++) {
    bool gated = kiln_activation_gated(activation);
    *found = (function){kiln_activation_and_gate_names[activation], slope ? STEP_SLOPE : STEP_ACTIVATE, 1 + gated,
                        kiln_activation_of_gate(activation)};
    if (same(slope && !gated ? stem : name, word_of(found->name))) return true;
  }
  return false;
}

/* Reads `count` sums, from after an opening parenthesis to after the closing one. */
static kiln_status read_enclosed(parser *p, int count, int *values) {
  p->parentheses++;
  for (int i = 0; i < count; i++) {
    KILN_TRY(read_sum(p, &values[i]));
    KILN_TRY(expect(p, i + 1 < count ? ',' : ')'));
  }
  p->parentheses--;
  return KILN_OK;
}

static kiln_status read_call(parser *p, word name, int *value) {
  function called;
  int arguments[2] = {0};
  if (!find_function(name, &called)) return FAIL_AT(p, name.start, "there is no function named %.*s", WORD(name));
  KILN_TRY(read_enclosed(p, called.arguments, arguments));
  *value = kiln_program_step(p->program, called.operation, arguments[0],
                             called.activation ? (int)called.activation : arguments[1]);
  if (called.activation && called.arguments == 2)
    *value = kiln_program_step(p->program, STEP_MULTIPLY, *value, arguments[1]);
  return KILN_OK;
}

static kiln_status read_name(parser *p, word name, int *value) {
  binding *named = find(p, name);
  if (named && !named->used && named->kind == SCALAR)
    named->value = kiln_program_scalar(p->program, p->args->scalars[named->index]);
  if (named && !named->used && named->kind == OPERAND) {
    const kiln_tensor *operand = &p->args->operands[named->index];
    named->value = kiln_program_load(p->program, kiln_gemm_matrix(operand), operand->dtype);
  }
  if (!named || named->value == NO_VALUE)
    return FAIL_AT(p, name.start, "%.*s is neither an operand nor assigned before this", WORD(name));
  named->used = true;
  *value = named->value;
  return KILN_OK;
}

static kiln_status read_primary(parser *p, int *value) {
  if (take(p, '(')) return read_enclosed(p, 1, value);
  if (is_digit(*p->at) || (*p->at == '.' && is_digit(p->at[1]))) return read_number(p, value);
  word name = name_at(p->at);
  if (!name.length) return FAIL_AT(p, p->at, "expected a number, a name or '('");
  p->at += name.length;
  return take(p, '(') ? read_call(p, name, value) : read_name(p, name, value);
}

static kiln_status read_factor(parser *p, int *value) {
  bool negated = false;
  while (take(p, '-')) negated = !negated;
  if (p->parentheses > MAX_NESTING) return TOO_MANY(p, p->at, MAX_NESTING, "levels of parentheses");
  KILN_TRY(read_primary(p, value));
  if (negated) *value = kiln_program_step(p->program, STEP_NEGATE, *value, 0);
  return KILN_OK;
}

static kiln_status read_product(parser *p, int *value) {
  KILN_TRY(read_factor(p, value));
  while (peek(p) == '*' || peek(p) == '/') {
    int operation = *p->at++ == '*' ? STEP_MULTIPLY : STEP_DIVIDE, other = 0;
    KILN_TRY(read_factor(p, &other));
    *value = kiln_program_step(p->program, operation, *value, other);
  }
  return KILN_OK;
}

static kiln_status read_sum(parser *p, int *value) {
  KILN_TRY(read_product(p, value));
  while (peek(p) == '+' || peek(p) == '-') {
    int operation = *p->at++ == '+' ? STEP_ADD : STEP_SUBTRACT, other = 0;
    KILN_TRY(read_product(p, &other));
    *value = kiln_program_step(p->program, operation, *value, other);
  }
  return KILN_OK;
}

/* ---- Statements ---- */

static kiln_status read_assignment(parser *p) {
  word name = name_at(p->at);
  if (!name.length) return FAIL_AT(p, p->at, "expected a name to assign");
  binding *named = find(p, name);
  if (named && (named->kind != STORED || named->value != NO_VALUE))
    return FAIL_AT(p, name.start, "%.*s has a value already", WORD(name));
  if (!named && p->name_count == MAX_NAMES) return TOO_MANY(p, name.start, MAX_NAMES, "names");
  p->at += name.length;
  int value = 0;
  KILN_TRY(expect(p, '='));
  KILN_TRY(read_sum(p, &value));
  if (p->program->full || p->program->step_count > KILN_MAX_STEPS - LAST_STEPS) {
    describe(p, name.start, "this passes the limit of %d steps or %d numbers", KILN_MAX_STEPS - LAST_STEPS,
             GEMM_MAX_SCALARS);
    return KILN_UNSUPPORTED;
  }
  if (!named) named = declare(p, name, COMPUTED, 0, value);
  named->value = value;
  if (named->kind == STORED) kiln_program_store(p->program, value, &p->args->stored[named->index]);
  return peek(p) == ';' || peek(p) == '\n' || !peek(p) ? KILN_OK : FAIL_AT(p, p->at, "expected an operator or ';'");
}

static kiln_status check_tensors(const char *field, const kiln_tensor *tensors, int room, int named) {
  for (int i = 0; i < room; i++) {
    if (kiln_tensor_present(&tensors[i]) != (i < named))
      return KILN_FAIL(KILN_INVALID, "%s_names has %d names, but %s%d is %s", field, named, field, i,
                       i < named ? "absent" : "present");
  }
  return KILN_OK;
}

static kiln_status declare_arguments(parser *p) {
  const kiln_gemm_args *args = p->args;
  int count = 0;
  KILN_TRY(declare_list(p, "operand_names", args->operand_names, OPERAND, KILN_COUNT(args->operands), &count));
  KILN_TRY(check_tensors("operand", args->operands, KILN_COUNT(args->operands), count));
  KILN_TRY(declare_list(p, "stored_names", args->stored_names, STORED, KILN_COUNT(args->stored), &count));
  KILN_TRY(check_tensors("stored", args->stored, KILN_COUNT(args->stored), count));
  return declare_list(p, "scalar_names", args->scalar_names, SCALAR, KILN_COUNT(args->scalars), &count);
}

kiln_status kiln_expression_build(kiln_program *program, const kiln_gemm_args *args, int *value, int up) {
  parser p = {.args = args, .program = program, .at = args->epilogue};
  declare(&p, word_of("accum"), COMPUTED, 0, *value);
  KILN_TRY(declare_arguments(&p));
  if (up != NO_VALUE) declare(&p, word_of("accum_up"), PRODUCT, 0, up);
  while (peek(&p)) {
    if (!take(&p, ';') && !take(&p, '\n')) KILN_TRY(read_assignment(&p));
  }

  /* What is given and then left alone is most likely misspelt. */
  for (const binding *named = p.names; named < p.names + p.name_count; named++) {
    if (named->kind == STORED ? named->value == NO_VALUE : named->kind != COMPUTED && !named->used)
      return FAIL_AT(&p, p.at, "%.*s is never %s", WORD(named->name), named->kind == STORED ? "assigned" : "read");
  }
  const binding *result = find(&p, word_of("D"));
  if (!result) return FAIL_AT(&p, p.at, "D, the result, is never assigned");
  *value = result->value;
  return KILN_OK;
}
