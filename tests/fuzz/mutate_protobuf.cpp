#include "mutate_protobuf.h"

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include <array>
#include <cstring>
#include <random>
#include <vector>

namespace fusewright::test {
namespace {

using Random = std::minstd_rand;

int64_t telling_integer(Random& random) {
  static constexpr std::array<int64_t, 8> edges{1 << 15,   1 << 20,          INT32_MAX,
                                                INT32_MIN, int64_t{1} << 32, int64_t{1} << 62,
                                                INT64_MAX, INT64_MIN};
  if (random() % 3 == 0) return edges.at(random() % edges.size());
  return static_cast<int64_t>(random() % 2 == 0 ? random() % 6 : random() % 28) - 2;
}

/// Each with its tag. None if it is no message.
std::vector<std::string> fields_of(const std::string& message) try {
  std::vector<std::string> fields;
  protozero::pbf_reader reader(message);
  for (size_t start = 0; reader.next(); start += fields.back().size()) {
    reader.skip();
    fields.push_back(message.substr(start, message.size() - reader.length() - start));
  }
  return fields;
} catch (const protozero::exception&) {
  return {};
}

/// They may be the raw integers of a tensor.
std::string mutate_bytes(std::string bytes, Random& random) {
  const size_t size = bytes.size();
  if (size > 0 && size % sizeof(int64_t) == 0 && random() % 4 != 0) {
    const int64_t value = telling_integer(random);
    std::memcpy(&bytes[random() % (size / sizeof value) * sizeof value], &value, sizeof value);
    return bytes;
  }
  bytes.resize(size + 8);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
  return bytes;
}

std::string mutate_value(const std::string& field, Random& random) {
  protozero::pbf_reader reader(field);
  reader.next();
  std::string changed;
  protozero::pbf_writer writer(changed);
  const uint32_t tag = reader.tag();
  switch (reader.wire_type()) {
    case protozero::pbf_wire_type::varint: writer.add_int64(tag, telling_integer(random)); break;
    case protozero::pbf_wire_type::length_delimited:
      writer.add_bytes(tag, mutate_protobuf(reader.get_bytes(), random()));
      break;
    default: writer.add_float(tag, static_cast<float>(telling_integer(random)) / 2);
  }
  return changed;
}

}  // namespace

std::string mutate_protobuf(std::string message, unsigned seed) {
  Random random(seed);
  std::vector<std::string> fields = fields_of(message);
  if (fields.empty()) return mutate_bytes(std::move(message), random);
  // Half the time in proportion to their sizes, since most of a model is one field.
  std::vector<size_t> weights(fields.size(), 1);
  for (size_t i = 0; i < fields.size() && seed % 2 == 0; ++i) weights[i] = fields[i].size();
  std::string& field = fields[std::discrete_distribution(weights.begin(), weights.end())(random)];
  switch (random() % 16) {
    case 0: field.clear(); break;
    case 1: field += std::string(field); break;
    default: field = mutate_value(field, random);
  }
  message.clear();
  for (const std::string& each : fields) message += each;
  return message;
}

}  // namespace fusewright::test
