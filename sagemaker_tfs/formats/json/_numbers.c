/* Read a regular JSON list of numbers into an array, in one pass and without the GIL.
 *
 * It only ever agrees with the Python reader or declines, so it reports no errors. It declines
 * ragged and empty lists, bad syntax, NaN, and any number that it cannot be sure to round alike.
 *
 * The text must end with `]`. That stops every loop over digits or spaces, so only a step past a
 * `]` and a load of eight bytes need to look at `end`.
 */
#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* Method 16 differs from 0 only for half precision. */
#if (FLT_EVAL_METHOD != 0 && FLT_EVAL_METHOD != 16) || defined(__FAST_MATH__) || PY_BIG_ENDIAN
#error "this needs strict IEEE 754 arithmetic on a little-endian machine"
#endif

#define MAX_RANK 32
#define MAX_DIGITS 18 /* which always fit an int64_t */
#define MAX_POWER 69
#define EXACT_DIGITS (INT64_C(1) << 53)
#define EXACT_POWER 22   /* the largest power of ten that a double holds exactly */
#define MAX_FIVES 27     /* the largest power of five that fits an int64_t */
#define SHORT_TEXT 32768 /* for which giving up the GIL costs more than it gains */
#define BLOCK 240
#define INLINE static inline __attribute__((always_inline))
#define RARELY(condition) __builtin_expect(!!(condition), 0)
#define EACH_BYTE(byte) (UINT64_C(0x0101010101010101) * (byte))
#define DECADE(e) e##0, e##1, e##2, e##3, e##4, e##5, e##6, e##7, e##8, e##9
#define DECADES(e) DECADE(e##0), DECADE(e##1), DECADE(e##2), DECADE(e##3), DECADE(e##4), \
                   DECADE(e##5), DECADE(e##6)

static const int64_t TENS[] = {DECADE(1e0), 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18};
static const double POWERS[] = {DECADES(1e+0)}, INVERSE_POWERS[] = {DECADES(1e-0)};
static const bool IS_SPACE[256] = {[' '] = true, ['\n'] = true, ['\t'] = true, ['\r'] = true};

typedef struct { /* digits * 10^power */
    int64_t digits;
    Py_ssize_t power;
    bool is_negative, is_integer;
} Number;

typedef struct {
    char *next, *end;
    Py_ssize_t item_size;
    int kind; /* NumPy's: 'f', 'i' or 'u' */
} Array;

INLINE bool is_digit(char c) { return c >= '0' && c <= '9'; }

INLINE const char *skip_spaces(const char *p) {
    while (IS_SPACE[(uint8_t)*p]) p++;
    return p;
}

/* Digits past the eighteenth are dropped, which changes the value by less than 1 in 10^17. */
INLINE const char *read_digits(const char *p, Number *number) {
    for (; is_digit(*p); p++) {
        if (number->digits < TENS[MAX_DIGITS - 1])
            number->digits = number->digits * 10 + (*p - '0');
        else
            number->power++;
    }
    return p;
}

INLINE uint32_t eight_digits(uint64_t word) {
    word = (word * (10 << 8 | 1)) >> 8 & UINT64_C(0x00FF00FF00FF00FF);
    word = (word * (100 << 16 | 1)) >> 16 & UINT64_C(0x0000FFFF0000FFFF);
    return (uint32_t)((word * (UINT64_C(10000) << 32 | 1)) >> 32);
}

/* Fractions are most of a body and vary in length, so up to eight digits take one step. */
INLINE const char *read_fraction(const char *p, const char *end, Number *number) {
    for (; end - p >= 8; p += 8) {
        uint64_t word;
        memcpy(&word, p, 8);
        word ^= EACH_BYTE('0');
        uint64_t above_nine = (word | (word + EACH_BYTE(6))) & EACH_BYTE(0xF0);
        if (above_nine) {
            unsigned count = (unsigned)__builtin_ctzll(above_nine) / 8;
            if (RARELY(number->digits >= TENS[MAX_DIGITS - count])) break;
            word = word << 8 << (56 - 8 * count); /* a shift by 64 is undefined */
            number->digits = number->digits * TENS[count] + eight_digits(word);
            return p + count;
        }
        if (RARELY(number->digits >= TENS[MAX_DIGITS - 8])) break;
        number->digits = number->digits * TENS[8] + eight_digits(word);
    }
    return read_digits(p, number);
}

INLINE const char *read_number(const char *p, const char *end, Number *number) {
    *number = (Number){.is_negative = *p == '-', .is_integer = true};
    p += number->is_negative;
    if (RARELY(!is_digit(*p))) return NULL;
    number->digits = *p++ - '0';
    if (is_digit(*p)) {
        if (RARELY(!number->digits)) return NULL;
        p = read_digits(p, number);
    }
    if (*p == '.') {
        const char *first = ++p;
        if (RARELY((p = read_fraction(p, end, number)) == first)) return NULL;
        number->power -= p - first;
        number->is_integer = false;
    } else if (RARELY(!number->digits & number->is_negative)) {
        return NULL; /* parsers differ on whether -0 has a sign */
    }
    if (RARELY(*p == 'e' || *p == 'E')) {
        int sign = *++p == '-' ? -1 : 1, exponent = 0;
        p += *p == '-' || *p == '+';
        if (!is_digit(*p)) return NULL;
        for (; is_digit(*p); p++)
            if ((exponent = exponent * 10 + (*p - '0')) > 999) return NULL;
        number->power += sign * exponent;
        number->is_integer = false;
    }
    return p;
}

/* 10^n is 5^n * 2^n, so one integer division by 5^n gives over 60 exact bits of the value. The
 * lowest bit records a remainder, so that only a true tie is rounded as one. */
INLINE double divided_by_power_of_ten(uint64_t digits, int n) {
    int half = n / 2;
    uint64_t divisor = (uint64_t)(TENS[half] >> half) * (uint64_t)(TENS[n - half] >> (n - half));
    int shift = 62 + __builtin_clzll(digits) - __builtin_clzll(divisor);
    __uint128_t dividend = (__uint128_t)digits << shift;
    int64_t quotient = (int64_t)(dividend / divisor);
    return ldexp((double)(quotient | ((__uint128_t)quotient * divisor != dividend)), -shift - n);
}

INLINE bool nearest_double(Number number, double *value) {
    if (number.digits <= EXACT_DIGITS && labs(number.power) <= EXACT_POWER) {
        /* One operation on two exact doubles gives the nearest double. */
        double digits = (double)number.digits, scale = POWERS[labs(number.power)];
        *value = number.power < 0 ? digits / scale : digits * scale;
    } else {
        bool has_every_digit = number.digits > 0 && number.digits < TENS[MAX_DIGITS - 1];
        if (!has_every_digit || number.power > 0 || number.power < -MAX_FIVES) return false;
        *value = divided_by_power_of_ten((uint64_t)number.digits, (int)-number.power);
    }
    *value *= 1 - 2 * number.is_negative;
    return true;
}

/* A float32 is the nearest double, rounded again. An estimate is within 6 parts in 2^53 of that
 * double, so it settles the matter unless it is that close to halfway between two floats. */
INLINE bool nearest_single(Number number, float *single) {
    if (RARELY(number.power < -MAX_POWER || number.power > MAX_POWER)) return false;
    double scale = number.power <= 0 ? INVERSE_POWERS[-number.power] : POWERS[number.power];
    double value = (double)number.digits * scale * (1 - 2 * number.is_negative);
    *single = (float)(value * (1 - 0x1p-50));
    if (RARELY(*single != (float)(value * (1 + 0x1p-50)))) {
        if (!nearest_double(number, &value)) return false;
        *single = (float)value;
    }
    return true;
}

INLINE bool store(Number number, Array array) {
    if (array.kind == 'f')
        return array.item_size == 4 ? nearest_single(number, (float *)array.next)
                                    : nearest_double(number, (double *)array.next);
    uint64_t most = UINT64_MAX >> (64 - 8 * array.item_size + (array.kind == 'i'));
    if (number.is_negative) most = array.kind == 'i' ? most + 1 : 0;
    if (!number.is_integer || number.power || (uint64_t)number.digits > most) return false;
    uint64_t bits = (uint64_t)(number.is_negative ? -number.digits : number.digits);
    for (Py_ssize_t byte = 0; byte < array.item_size; byte++)
        array.next[byte] = (char)(bits >> 8 * byte);
    return true;
}

/* Return the rank, or 0 to decline. The first list at each depth sets that dimension. */
INLINE int read_list(const char *p, const char *end, Array array, Py_ssize_t *shape) {
    Py_ssize_t items[MAX_RANK] = {0};
    int rank = 0;
    for (; *p == '['; p = skip_spaces(p + 1))
        if (++rank > MAX_RANK) return 0;
    for (int depth = rank; rank && array.next < array.end;) {
        Number number;
        if (RARELY(!(p = read_number(p, end, &number)) || !store(number, array))) return 0;
        array.next += array.item_size;
        items[depth - 1]++;
        for (; *p != ',' && *(p = skip_spaces(p)) != ','; items[depth - 1]++) {
            depth--;
            if (*p != ']' || (shape[depth] && shape[depth] != items[depth])) return 0;
            shape[depth] = items[depth];
            items[depth] = 0;
            if (++p == end) return !depth && array.next == array.end ? rank : 0;
            if (!depth) return 0;
        }
        for (p = skip_spaces(p + 1); depth < rank; depth++, p = skip_spaces(p + 1))
            if (*p != '[') return 0;
    }
    return 0;
}

/* The commonest type gets a loop of its own, which never asks what the type is. */
static __attribute__((noinline)) int read_array(const char *p, const char *end, Array array, Py_ssize_t *shape) {
    if (array.kind == 'f' && array.item_size == 4)
        return read_list(p, end, (Array){array.next, array.end, 4, 'f'}, shape);
    return read_list(p, end, array, shape);
}

static PyObject *as_tuple(const Py_ssize_t *shape, int rank) {
    PyObject *tuple = PyTuple_New(rank);
    for (int axis = 0; tuple && axis < rank; axis++) {
        PyObject *size = PyLong_FromSsize_t(shape[axis]);
        if (!size || PyTuple_SetItem(tuple, axis, size) < 0) Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *read_into(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *text;
    Py_buffer out;
    Py_ssize_t start, stop, shape[MAX_RANK] = {0};
    int kind, rank = 0;
    if (!PyArg_ParseTuple(arguments, "w*CSnn", &out, &kind, &text, &start, &stop)) return NULL;
    const char *bytes = PyBytes_AsString(text);
    bool takes_type = kind == 'f' ? out.itemsize == 4 || out.itemsize == 8
                                  : (kind == 'i' || kind == 'u') && out.itemsize <= 8;
    if (takes_type && 0 <= start && start < stop && stop <= PyBytes_Size(text) &&
        bytes[stop - 1] == ']') {
        Array array = {out.buf, (char *)out.buf + out.len, out.itemsize, kind};
        PyThreadState *thread = stop - start > SHORT_TEXT ? PyEval_SaveThread() : NULL;
        rank = read_array(bytes + start, bytes + stop, array, shape);
        if (thread) PyEval_RestoreThread(thread);
    }
    PyBuffer_Release(&out);
    return as_tuple(shape, rank);
}

INLINE bool is_quote_or_brace(char c) { return (c == '"') | (c == '{') | (c == '}'); }

static PyObject *survey(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *text;
    Py_ssize_t size, at, stop, lists = 0, depth = 0, commas = 0;
    if (!PyArg_ParseTuple(arguments, "y#nn", &text, &size, &at, &stop)) return NULL;
    if (at < 0 || stop > size) return PyErr_Format(PyExc_IndexError, "outside the text");
    for (; stop - at >= BLOCK; at += BLOCK) { /* a byte for each count lets compilers use SIMD */
        uint8_t opened = 0, closed = 0, parted = 0, ends = 0;
        for (const char *p = text + at; p < text + at + BLOCK; p++) {
            opened += *p == '[';
            closed += *p == ']';
            parted += *p == ',';
            ends |= is_quote_or_brace(*p);
        }
        if (ends) break;
        lists += opened;
        depth += opened - closed;
        commas += parted;
    }
    for (; at < stop && !is_quote_or_brace(text[at]); at++) {
        lists += text[at] == '[';
        depth += (text[at] == '[') - (text[at] == ']');
        commas += text[at] == ',';
    }
    return Py_BuildValue("nnnn", at, lists, depth, commas);
}

static PyMethodDef METHODS[] = {
    {"read_into", read_into, METH_VARARGS, NULL}, {"survey", survey, METH_VARARGS, NULL}, {0}};
static PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, .m_name = "_numbers", .m_methods = METHODS};

PyMODINIT_FUNC PyInit__numbers(void) { return PyModuleDef_Init(&MODULE); }
