// OpenMP's threads, which torch and oneDNN use. They spin for some milliseconds after their work, and the pool would
// have to fight them for the cores. So what we do meanwhile runs on them too.
#pragma once

#include "items.h"

namespace engine::openmp {

// The cores of this thread's affinity, and OpenMP's count and limit for it.
int cores();
int thread_count();
int most_threads();

// Whether the user has had OpenMP pin its threads. Workers of ours would inherit the caller's single core.
bool pins_threads();

// Notes that this thread is using a team of so many now.
void note_team(int threads);
// Returns the size of the team that it used a moment ago, or 0.
int awake_team();

// Does the work of all `seats`, on a team of so many `threads`.
void run(SeatWork work, int seats, int threads);

// OpenMP ends the process if it cannot start a thread. Returns the address space that it lacks for a team, or 0.
size_t missing_room(int threads);

}  // namespace engine::openmp
