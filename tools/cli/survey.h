/* survey.h: what this machine offers pawl, for people to read. */
#ifndef TOOLS_CLI_SURVEY_H
#define TOOLS_CLI_SURVEY_H

/* Prints a line each for the build, the processor, the driver, every GPU and every optional
 * library, and one for the choice that --device auto makes. What is missing is no failure. */
void survey_print(void);

#endif
