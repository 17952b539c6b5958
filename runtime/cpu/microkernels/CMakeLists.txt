# Each file is compiled for one feature of the CPU, and dispatch.cpp chooses among them.
add_library(fusewright_microkernels OBJECT dispatch.cpp sse2.cpp)
target_include_directories(fusewright_microkernels PRIVATE ${FUSEWRIGHT_INCLUDE_DIR})
target_compile_options(fusewright_microkernels PRIVATE
  -O2 -ffp-contract=fast -fno-exceptions -fno-rtti -fno-sanitize=all -U_GLIBCXX_ASSERTIONS)

function(add_microkernels file)
  target_sources(fusewright_microkernels PRIVATE ${file})
  set_source_files_properties(${file} PROPERTIES COMPILE_OPTIONS "${ARGN}")
endfunction()

add_microkernels(avx2.cpp -march=haswell)
add_microkernels(avx_vnni.cpp -march=haswell -mavxvnni)
add_microkernels(avx512.cpp -march=skylake-avx512)
add_microkernels(avx512_vnni.cpp -march=cascadelake)
add_microkernels(avx512_bf16.cpp -march=cooperlake)
add_microkernels(amx.cpp -march=sapphirerapids)
