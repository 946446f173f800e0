/* mpi.h: a link among the processes that mpirun has started. Open MPI is found at run time, so one
 * binary runs with or without it, and building needs none of its files.
 *
 * Unless the program has started MPI itself, the first link does, and ends it at exit. */
#ifndef KERNELS_MPI_H
#define KERNELS_MPI_H

#include "kernels/link.h"

/* Whether Open MPI is installed. Needs no other process. */
bool mpi_load(struct pawl_error *err);

/* "Open MPI v4.1.4". It does not start MPI. */
struct mpi_version {
    char text[256];
};

bool mpi_find_version(struct mpi_version *version, struct pawl_error *err);

/* All the processes call this together. MPI waits for the others for ever, so if they have not come
 * within the timeout, only on_failure tells. */
struct link *mpi_link_create(const struct link_options *options, struct pawl_error *err);

/* Whether this process has tried to make a link, and so to meet the others. */
bool mpi_was_tried(void);

/* A rank is lost, so MPI must not be ended at exit: that would wait for it. */
void mpi_abandon(void);

#endif
