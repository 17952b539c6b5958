fusewright_layer(fusion HALIDE USES schedules SOURCES group.cpp merge.cpp report.cpp rules.cpp)
