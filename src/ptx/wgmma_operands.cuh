/* Inline assembly numbers its operands, and a wgmma of width N has N / 2 accumulators. For each width, this lists
 * their numbers after the first, and the numbers of the inputs that follow them. */
#ifndef KILN_PTX_WGMMA_OPERANDS_CUH
#define KILN_PTX_WGMMA_OPERANDS_CUH

#define WGMMA_SUMS_8(X, d) X(d, 1) X(d, 2) X(d, 3)
#define WGMMA_SUMS_16(X, d) WGMMA_SUMS_8(X, d) X(d, 4) X(d, 5) X(d, 6) X(d, 7)
#define WGMMA_SUMS_24(X, d) WGMMA_SUMS_16(X, d) X(d, 8) X(d, 9) X(d, 10) X(d, 11)
#define WGMMA_SUMS_32(X, d) WGMMA_SUMS_24(X, d) X(d, 12) X(d, 13) X(d, 14) X(d, 15)
#define WGMMA_SUMS_40(X, d) WGMMA_SUMS_32(X, d) X(d, 16) X(d, 17) X(d, 18) X(d, 19)
#define WGMMA_SUMS_48(X, d) WGMMA_SUMS_40(X, d) X(d, 20) X(d, 21) X(d, 22) X(d, 23)
#define WGMMA_SUMS_56(X, d) WGMMA_SUMS_48(X, d) X(d, 24) X(d, 25) X(d, 26) X(d, 27)
#define WGMMA_SUMS_64(X, d) WGMMA_SUMS_56(X, d) X(d, 28) X(d, 29) X(d, 30) X(d, 31)
#define WGMMA_SUMS_72(X, d) WGMMA_SUMS_64(X, d) X(d, 32) X(d, 33) X(d, 34) X(d, 35)
#define WGMMA_SUMS_80(X, d) WGMMA_SUMS_72(X, d) X(d, 36) X(d, 37) X(d, 38) X(d, 39)
#define WGMMA_SUMS_88(X, d) WGMMA_SUMS_80(X, d) X(d, 40) X(d, 41) X(d, 42) X(d, 43)
#define WGMMA_SUMS_96(X, d) WGMMA_SUMS_88(X, d) X(d, 44) X(d, 45) X(d, 46) X(d, 47)
#define WGMMA_SUMS_104(X, d) WGMMA_SUMS_96(X, d) X(d, 48) X(d, 49) X(d, 50) X(d, 51)
#define WGMMA_SUMS_112(X, d) WGMMA_SUMS_104(X, d) X(d, 52) X(d, 53) X(d, 54) X(d, 55)
#define WGMMA_SUMS_120(X, d) WGMMA_SUMS_112(X, d) X(d, 56) X(d, 57) X(d, 58) X(d, 59)
#define WGMMA_SUMS_128(X, d) WGMMA_SUMS_120(X, d) X(d, 60) X(d, 61) X(d, 62) X(d, 63)
#define WGMMA_SUMS_136(X, d) WGMMA_SUMS_128(X, d) X(d, 64) X(d, 65) X(d, 66) X(d, 67)
#define WGMMA_SUMS_144(X, d) WGMMA_SUMS_136(X, d) X(d, 68) X(d, 69) X(d, 70) X(d, 71)
#define WGMMA_SUMS_152(X, d) WGMMA_SUMS_144(X, d) X(d, 72) X(d, 73) X(d, 74) X(d, 75)
#define WGMMA_SUMS_160(X, d) WGMMA_SUMS_152(X, d) X(d, 76) X(d, 77) X(d, 78) X(d, 79)
#define WGMMA_SUMS_168(X, d) WGMMA_SUMS_160(X, d) X(d, 80) X(d, 81) X(d, 82) X(d, 83)
#define WGMMA_SUMS_176(X, d) WGMMA_SUMS_168(X, d) X(d, 84) X(d, 85) X(d, 86) X(d, 87)
#define WGMMA_SUMS_184(X, d) WGMMA_SUMS_176(X, d) X(d, 88) X(d, 89) X(d, 90) X(d, 91)
#define WGMMA_SUMS_192(X, d) WGMMA_SUMS_184(X, d) X(d, 92) X(d, 93) X(d, 94) X(d, 95)
#define WGMMA_SUMS_200(X, d) WGMMA_SUMS_192(X, d) X(d, 96) X(d, 97) X(d, 98) X(d, 99)
#define WGMMA_SUMS_208(X, d) WGMMA_SUMS_200(X, d) X(d, 100) X(d, 101) X(d, 102) X(d, 103)
#define WGMMA_SUMS_216(X, d) WGMMA_SUMS_208(X, d) X(d, 104) X(d, 105) X(d, 106) X(d, 107)
#define WGMMA_SUMS_224(X, d) WGMMA_SUMS_216(X, d) X(d, 108) X(d, 109) X(d, 110) X(d, 111)
#define WGMMA_SUMS_232(X, d) WGMMA_SUMS_224(X, d) X(d, 112) X(d, 113) X(d, 114) X(d, 115)
#define WGMMA_SUMS_240(X, d) WGMMA_SUMS_232(X, d) X(d, 116) X(d, 117) X(d, 118) X(d, 119)
#define WGMMA_SUMS_248(X, d) WGMMA_SUMS_240(X, d) X(d, 120) X(d, 121) X(d, 122) X(d, 123)
#define WGMMA_SUMS_256(X, d) WGMMA_SUMS_248(X, d) X(d, 124) X(d, 125) X(d, 126) X(d, 127)

#define WGMMA_INPUTS_8 4, 5, 6, 7, 8, 9, 10
#define WGMMA_INPUTS_16 8, 9, 10, 11, 12, 13, 14
#define WGMMA_INPUTS_24 12, 13, 14, 15, 16, 17, 18
#define WGMMA_INPUTS_32 16, 17, 18, 19, 20, 21, 22
#define WGMMA_INPUTS_40 20, 21, 22, 23, 24, 25, 26
#define WGMMA_INPUTS_48 24, 25, 26, 27, 28, 29, 30
#define WGMMA_INPUTS_56 28, 29, 30, 31, 32, 33, 34
#define WGMMA_INPUTS_64 32, 33, 34, 35, 36, 37, 38
#define WGMMA_INPUTS_72 36, 37, 38, 39, 40, 41, 42
#define WGMMA_INPUTS_80 40, 41, 42, 43, 44, 45, 46
#define WGMMA_INPUTS_88 44, 45, 46, 47, 48, 49, 50
#define WGMMA_INPUTS_96 48, 49, 50, 51, 52, 53, 54
#define WGMMA_INPUTS_104 52, 53, 54, 55, 56, 57, 58
#define WGMMA_INPUTS_112 56, 57, 58, 59, 60, 61, 62
#define WGMMA_INPUTS_120 60, 61, 62, 63, 64, 65, 66
#define WGMMA_INPUTS_128 64, 65, 66, 67, 68, 69, 70
#define WGMMA_INPUTS_136 68, 69, 70, 71, 72, 73, 74
#define WGMMA_INPUTS_144 72, 73, 74, 75, 76, 77, 78
#define WGMMA_INPUTS_152 76, 77, 78, 79, 80, 81, 82
#define WGMMA_INPUTS_160 80, 81, 82, 83, 84, 85, 86
#define WGMMA_INPUTS_168 84, 85, 86, 87, 88, 89, 90
#define WGMMA_INPUTS_176 88, 89, 90, 91, 92, 93, 94
#define WGMMA_INPUTS_184 92, 93, 94, 95, 96, 97, 98
#define WGMMA_INPUTS_192 96, 97, 98, 99, 100, 101, 102
#define WGMMA_INPUTS_200 100, 101, 102, 103, 104, 105, 106
#define WGMMA_INPUTS_208 104, 105, 106, 107, 108, 109, 110
#define WGMMA_INPUTS_216 108, 109, 110, 111, 112, 113, 114
#define WGMMA_INPUTS_224 112, 113, 114, 115, 116, 117, 118
#define WGMMA_INPUTS_232 116, 117, 118, 119, 120, 121, 122
#define WGMMA_INPUTS_240 120, 121, 122, 123, 124, 125, 126
#define WGMMA_INPUTS_248 124, 125, 126, 127, 128, 129, 130
#define WGMMA_INPUTS_256 128, 129, 130, 131, 132, 133, 134

#endif
