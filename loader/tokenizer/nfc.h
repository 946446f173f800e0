/* nfc.h: Unicode normalisation form C. */
#ifndef LOADER_TOKENIZER_NFC_H
#define LOADER_TOKENIZER_NFC_H

#include "base/buf.h"

/* Appends the normal form of valid UTF-8, in linear time. */
bool nfc_normalize(struct buf *out, const char *text, size_t n_bytes, struct pawl_error *err);

#endif
