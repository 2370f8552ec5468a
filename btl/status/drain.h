/* btl-verbs-drain's requests, and our answers to them. docs/state-files.md has both. */
#ifndef BTL_STATUS_DRAIN_H
#define BTL_STATUS_DRAIN_H

#include "btl/device/device_set.h"
#include "btl/status/record.h"

enum { GUID_TEXT_SIZE = 17 };

const char *rail_guid(const struct rail *rail, char text[GUID_TEXT_SIZE]);
/* For each rail, the stronger of root's request and this user's. */
void drain_read_requests(const struct transport *transport, enum rail_drain drains[MAX_RAILS]);
/* Adds to the rail's open object how far its drain has come. */
void drain_record(const struct rail *rail, struct record *record);

#endif
