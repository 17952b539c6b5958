// Preloaded, this hides every instruction set after AVX2 from CPUID, and so from all the libraries
// of a process. Their own settings do not suffice: ONNX Runtime has none, and OpenVINO's does not
// reach its products. Linux makes CPUID fault, and the handler answers in its place.
#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier)

#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

static long allow_cpuid(int allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void answer(int number, siginfo_t* fault, void* context) {
  greg_t* registers = ((ucontext_t*)context)->uc_mcontext.gregs;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (fault->si_code != SI_KERNEL || memcmp((const void*)registers[REG_RIP], "\x0f\xa2", 2) != 0) {
    signal(number, SIG_DFL);
    return;
  }
  const unsigned leaf = (unsigned)registers[REG_RAX];
  const unsigned subleaf = (unsigned)registers[REG_RCX];
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  allow_cpuid(1);
  __cpuid_count(leaf, subleaf, eax, ebx, ecx, edx);
  allow_cpuid(0);
  if (leaf == 7) {
    // All else in this leaf is newer than AVX2, or of no use to a kernel.
    ebx &= subleaf == 0 ? bit_AVX2 | bit_BMI | bit_BMI2 : 0;
    eax = ecx = edx = 0;
  }
  registers[REG_RAX] = eax;
  registers[REG_RBX] = ebx;
  registers[REG_RCX] = ecx;
  registers[REG_RDX] = edx;
  registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void start(void) {
  const struct sigaction action = {.sa_sigaction = answer, .sa_flags = SA_SIGINFO};
  if (sigaction(SIGSEGV, &action, NULL) == 0 && allow_cpuid(0) == 0) return;
  perror("this machine cannot hide its instruction sets");
  _exit(1);
}
