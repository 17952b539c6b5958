// Removes scratch directories when a signal ends the process, which runs no destructor.
#pragma once

namespace fusewright {

/// For a program's `main`: handles SIGINT, SIGTERM and SIGHUP, unless they are ignored.
void remove_scratch_on_signals();

/// `path` must stay valid until it is forgotten, and hold only files.
void remember_scratch(const char* path);
void forget_scratch(const char* path);

}  // namespace fusewright
