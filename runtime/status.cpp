#include <fusewright/runtime/status.h>

#include <array>
#include <cstdarg>
#include <cstdio>
#include <cstring>

namespace fusewright::runtime {
namespace {

thread_local std::array<char, longest_error> message;

void append(const char* format, va_list arguments) {
  const size_t used = std::strlen(message.data());
  std::vsnprintf(message.data() + used, message.size() - used, format, arguments);
}

}  // namespace

Status fail(Status status, const char* format, ...) {
  message[0] = '\0';
  va_list arguments;
  va_start(arguments, format);
  append(format, arguments);
  va_end(arguments);
  return status;
}

Status out_of_memory_for_context() {
  return fail(Status::out_of_memory, "out of memory for the context");
}

void append_error(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  append(format, arguments);
  va_end(arguments);
}

const char* last_error() { return message.data(); }

}  // namespace fusewright::runtime
