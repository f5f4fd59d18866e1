/* Elementary functions in float64, a lane at a time. They serve the checks of gradients. */

LIBM_1(fabs) LIBM_1(rint) LIBM_1(floor) LIBM_1(ceil) LIBM_1(exp) LIBM_1(expm1) LIBM_1(tanh)
LIBM_1(log) LIBM_1(log1p) LIBM_1(sin) LIBM_1(cos) LIBM_1(erf) LIBM_2(pow)
