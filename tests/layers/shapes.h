/* Calls that between them take every path through the Transformer's own kernels, and the operator that each is for. */
#ifndef KILN_TESTS_LAYERS_SHAPES_H
#define KILN_TESTS_LAYERS_SHAPES_H

#include "layers/transformer.h"

typedef struct {
  const kiln_family *family;
  int knobs[4];
  int batch, length, width, heads, ffn_width;
  bool causal;
} fused_shape;

#define WHOLE &kiln_transformer_whole_sm90
#define LAYERS &kiln_transformer_layers_sm90
#define WHOLE_SM80 &kiln_transformer_whole_sm80
#define LAYERS_SM80 &kiln_transformer_layers_sm80

static const fused_shape fused_shapes[] = {
    {WHOLE, {2, 1, 1}, 6, 128, 128, 4, 128, true},
    {WHOLE, {1, 2, 2}, 4, 100, 128, 4, 200, true},
    {WHOLE, {1, 1, 2}, 4, 65, 128, 1, 64, false},
    {WHOLE, {2, 1, 1}, 4, 120, 128, 2, 128, true},
    {WHOLE, {2, 1, 1}, 4, 97, 64, 8, 256, false},
    {WHOLE, {1, 2, 2}, 4, 128, 32, 4, 32, false},
    {WHOLE, {2, 1, 1}, 29, 21, 96, 2, 100, true},
    {WHOLE, {1, 2, 1}, 5, 50, 192, 6, 256, false},
    {WHOLE, {1, 1, 1}, 70, 1, 64, 1, 128, true},
    {LAYERS, {2, 0}, 4, 150, 128, 2, 128, true},
    {LAYERS, {2, 1}, 4, 139, 256, 4, 192, true},
    {LAYERS, {1, 1}, 5, 77, 32, 2, 40, false},
    {LAYERS, {1, 0}, 4, 70, 160, 4, 96, false},

    {WHOLE_SM80, {2, 1, 1}, 5, 100, 128, 4, 128, true},
    {WHOLE_SM80, {2, 1, 1}, 3, 70, 32, 4, 40, false},
    {WHOLE_SM80, {1, 1, 1}, 10, 21, 96, 2, 64, true},
    {LAYERS_SM80, {1, 0}, 3, 43, 256, 4, 128, true},
    {LAYERS_SM80, {2, 1}, 5, 77, 32, 2, 40, false},

    {&kiln_transformer_steps, {KILN_PIECE_KIB, 0, 1}, 3, 7, 264, 3, 50, true},
    {&kiln_transformer_steps, {KILN_PIECE_KIB, 0, 1, 1}, 5, 7, 264, 3, 50, true},
    {&kiln_transformer_steps, {KILN_PIECE_KIB, 0, 0, 1}, 9, 141, 40, 1, 72, true},
};

#endif
