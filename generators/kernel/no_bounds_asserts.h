#pragma once

namespace fusewright {

/// Lets Halide make its assertions about bounds from now on, which a program that links
/// no_bounds_asserts.cpp otherwise does not. That is safe if all sizes are constants, and Halide
/// then warns of a schedule that reads out of bounds.
void keep_bounds_asserts();

}  // namespace fusewright
