/* Open MPI's parameter files, read without Open MPI. */
#ifndef BTL_PINGPONG_BASE_PARAM_FILES_H
#define BTL_PINGPONG_BASE_PARAM_FILES_H

#include "common/log.h"

/*
 * Copies the settings of the files that a job would read into OMPI_MCA_ variables, with a job's
 * precedence. Logs each line that cannot be read, and each name that is a typing mistake.
 */
void param_files_export(const struct log *log);

#endif
