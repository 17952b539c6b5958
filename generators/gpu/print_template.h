// Prints the instances of device templates.
#pragma once

#include <string>
#include <vector>

#include <fusewright/dsl/processor.h>
#include <fusewright/schedules/lowering/template.h>

namespace fusewright::gpu {

/// The buffers and the sizes that an instance's functors use, as its kernels take them.
struct Field {
  std::string name;
  Halide::Expr size;  ///< Undefined for a buffer.
};
std::vector<Field> fields_of(const Template& instance);

/// The `Problem` as a struct of that name. Its fields are a pointer to each tensor map, those of
/// `fields_of`, and `step`.
std::string print_problem(const Template& instance, const std::string& name);

/// The name of the kernel that runs `routine` for the `which`-th template of a kernel.
std::string entry_name(size_t which, const std::string& routine);

/// The problem and the kernels of that template. They take the tensor maps by value, then the
/// fields.
std::string print_template(const Template& instance, size_t which, const Gpu& gpu);

/// The shared memory that a launch must ask the driver for. AMD's kernels declare all of theirs.
int dynamic_shared_bytes(const Template::Launch& launch, const Gpu& gpu);

}  // namespace fusewright::gpu
